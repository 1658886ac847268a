package baton_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	baton "example.com/baton.git/clients/go"
	"example.com/baton.git/clients/go/batontest"
	"example.com/baton.git/clients/go/batonv1"
)

func attempts(count uint32) baton.SendOption {
	retry := &batonv1.RetryPolicy{MaxAttempts: &count, InitialBackoff: durationpb.New(1_000_000)}
	return baton.WithEnvelope(&batonv1.Envelope{Delivery: &batonv1.DeliveryPlan{Retry: retry}})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAChildsQuestionIsPassedUp(t *testing.T) {
	// Waits must also fit a server that allows only short ones.
	server, ctx := batontest.NewServer(t, "--max-wait", "1500ms"), t.Context()
	batontest.Serve(server, "child", func(ctx context.Context, question string, job *baton.Job) (string, error) {
		return job.Ask(ctx, question)
	})
	batontest.Serve(server, "parent", func(ctx context.Context, question string, job *baton.Job) (string, error) {
		return baton.Send[string](ctx, job, "child", question)
	})
	handoff := must(baton.Start[string](ctx, server.Client("user"), "parent", "Which region?"))
	_, err := handoff.Result(ctx)
	if asked, ok := errors.AsType[*baton.HandoffError](err); !ok || asked.Question() != "Which region?" {
		t.Fatal(err)
	}
	if err := handoff.Answer(ctx, "Europe"); err != nil {
		t.Fatal(err)
	}
	if answer := must(handoff.Result(ctx)); answer != "Europe" {
		t.Fatal(answer)
	}
}

func TestASideEffectRunsAgainOnlyIfItDidNothing(t *testing.T) {
	server := batontest.NewServer(t)
	var runs atomic.Int32
	batontest.Serve(server, "payer", func(ctx context.Context, fault string, job *baton.Job) (string, error) {
		declined := &baton.TaskError{Message: "declined", Retry: baton.RetrySafe}
		return baton.AtMostOnce(ctx, job, "charge", func(ctx context.Context) (string, error) {
			switch {
			case runs.Add(1) > 1:
				return "charged", nil
			case fault == "declined":
				return "", declined
			case fault == "declined within":
				return baton.Once(ctx, job, "receipt", func(context.Context) (string, error) { return "", declined })
			}
			return "", errors.New(fault)
		})
	})
	for fault, expected := range map[string]int32{"declined": 2, "declined within": 1, "timed out": 1} {
		runs.Store(0)
		_, err := baton.Send[string](t.Context(), server.Client("user"), "payer", fault, attempts(2))
		if runs.Load() != expected || errors.Is(err, baton.ErrFailed) != (expected == 1) {
			t.Errorf("%s: %d runs, and %v", fault, runs.Load(), err)
		}
	}
}

func TestFilesTravelAnywhereInARecursiveType(t *testing.T) {
	type Folder struct {
		Files   map[string]baton.File
		Folders []Folder
		Link    *Folder
		Icon    []byte
	}
	server, ctx := batontest.NewServer(t), t.Context()
	batontest.Serve(server, "mirror", func(_ context.Context, folder Folder, _ *baton.Job) (Folder, error) { return folder, nil })
	contents, files := map[string]string{"full": "text", "empty": ""}, map[string]baton.File{}
	for name, content := range contents {
		files[name] = baton.FileFromBytes(name, []byte(content))
	}
	sent := Folder{Folders: []Folder{{Link: &Folder{Files: files}}}, Icon: []byte{0xff}}
	returned := must(baton.Send[Folder](ctx, server.Client("user"), "mirror", sent, attempts(1)))
	for name, content := range contents {
		if read := must(returned.Folders[0].Link.Files[name].Bytes(ctx)); string(read) != content {
			t.Errorf("%s holds %q", name, read)
		}
	}
}

func TestStreamedTextHidesASecretThatComesInPieces(t *testing.T) {
	server, ctx, firstRead := batontest.NewServer(t), t.Context(), make(chan struct{})
	batontest.Serve(server, "writer", func(_ context.Context, _ any, job *baton.Job) (string, error) {
		token := job.Delivery().Lease.Token
		job.Stream("it is " + token[:9])
		<-firstRead
		job.Stream(token[9:] + "\xff")
		return "done", nil
	})
	var pieces []string
	for piece, err := range must(baton.Start[string](ctx, server.Client("user"), "writer", nil, baton.WithGoal("Write"))).Text(ctx) {
		if pieces = append(pieces, must(piece, err).Text); len(pieces) == 1 {
			close(firstRead)
		}
	}
	if text := strings.Join(pieces, ""); text != "it is [secret]\ufffd" {
		t.Fatal(text)
	}
}

func TestAHandlerWhoseGoroutineExitsFailsItsAttempt(t *testing.T) {
	server := batontest.NewServer(t)
	batontest.Serve(server, "quitter", func(context.Context, int, *baton.Job) (int, error) {
		runtime.Goexit()
		return 0, nil
	})
	_, err := baton.Send[int](t.Context(), server.Client("user"), "quitter", 1, attempts(1))
	if failed, ok := errors.AsType[*baton.HandoffError](err); !ok || failed.Handoff.FailureCode != "panic" {
		t.Fatal(err)
	}
}

func TestAWorkerStopsWithoutAHandlerThatIgnoresItsContext(t *testing.T) {
	server := batontest.NewServer(t)
	client := server.Client("stuck")
	handoff := must(baton.Start[int](t.Context(), server.Client("user"), "stuck", 1))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := baton.Serve(ctx, client, func(context.Context, int, *baton.Job) (int, error) {
		stop()
		<-t.Context().Done()
		return 0, nil
	}, baton.WorkerOptions{Grace: 1})
	if status := must(handoff.Status(t.Context())); err != nil || status.Reason != batonv1.EventReason_EVENT_REASON_RELEASED {
		t.Fatal(status.Reason, err)
	}
}
