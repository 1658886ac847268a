package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	baton "example.com/baton.git/clients/go"
	"example.com/baton.git/clients/go/batonv1"
)

func handle(ctx context.Context, order Order, job *baton.Job) (_ Order, err error) {
	switch order.Case {
	case "hold":
		err = hold(ctx, order)
		order.Text = strconv.Itoa(job.Attempt())
	case "repair":
		if order.Text = "wrong"; job.Refusal() != nil {
			order.Text = "repaired"
		}
	case "report":
		order.Text, err = trace.SpanContextFromContext(ctx).TraceID().String(), report(ctx, job)
	case "resume":
		order.Text, err = resume(ctx, order, job)
	case "delegate":
		child := plain(order)
		if len(order.To) > 1 {
			child.Case, child.To = order.Case, order.To[1:]
		}
		order, err = baton.Send[Order](ctx, job, order.To[0], child)
	case "gather":
		order, err = gather(ctx, order, job)
	case "pipeline":
		order.Text, err = pipeline(ctx, order, job)
	case "charge":
		order.Text, err = baton.AtMostOnce(ctx, job, "charge", func(ctx context.Context) (string, error) { return "charged", hold(ctx, order) })
		if errors.Is(err, baton.ErrMayHaveRun) {
			order.Text, err = "may have run", nil
		}
	case "tool", "tool_later":
		call := baton.ToolCall{Tool: "pay", Arguments: map[string]any{"amount": order.Amount}, Release: order.Case == "tool_later"}
		order.Text, err = "allowed", job.Authorize(ctx, call)
		if denial, ok := errors.AsType[*baton.ToolDeniedError](err); ok {
			order.Text, err = strings.TrimPrefix(denial.Reason.String(), "DENIAL_REASON_"), nil
		}
	case "limited":
		if !exists(order.Text) {
			err = errors.Join(os.WriteFile(order.Text, nil, 0o600), &baton.TaskError{Message: "429", RetryAfter: 200 * time.Millisecond})
		}
	case "file":
		var content []byte
		content, err = order.File.Bytes(ctx)
		order.File, order.Text = new(baton.FileFromBytes("upper.txt", bytes.ToUpper(content))), strconv.Itoa(len(job.Files()))
		job.Attach(baton.FileFromBytes("note.txt", []byte("noted")))
	case "leak":
		order.Text = job.Delivery().Lease.Token
		err = job.Note(ctx, order.Text)
	case "refuse":
		err = &baton.TaskError{Code: "out_of_stock", Message: "none left", Retry: baton.RetryNever}
	case "throw":
		err = errors.New("boom")
	case "panic":
		panic("boom")
	}
	order.Stamps = append(order.Stamps, "go")
	return order, err
}

func plain(order Order) Order {
	order.Case, order.To = "stamp", []string{}
	return order
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func hold(ctx context.Context, order Order) error {
	fmt.Println("holding")
	for !exists(order.Text) {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			fmt.Println("stopped")
			return ctx.Err()
		}
	}
	return nil
}

func report(ctx context.Context, job *baton.Job) error {
	err := job.Progress(ctx, "half", 0.5)
	for _, piece := range []string{"a", "b", "c"} {
		job.Stream(piece)
	}
	for range 2 {
		err = errors.Join(err, job.AddUsage(ctx, "tiny", &batonv1.Usage{InputTokens: 10, OutputTokens: 5, CostMicros: 7}, "reply-1"))
	}
	return err
}

func resume(ctx context.Context, order Order, job *baton.Job) (string, error) {
	step, found, err := baton.Restore[int](job)
	if found {
		return strconv.Itoa(step), err
	}
	if err := job.Checkpoint(ctx, 1); err != nil {
		return "", err
	}
	return "0", hold(ctx, order)
}

func gather(ctx context.Context, order Order, job *baton.Job) (Order, error) {
	child, err := baton.Start[Order](ctx, job, order.To[0], plain(order))
	if err != nil {
		return order, err
	}
	if err := job.WaitForChildren(ctx); err != nil {
		return order, err
	}
	return child.Result(ctx)
}

func pipeline(ctx context.Context, order Order, job *baton.Job) (string, error) {
	draft, err := baton.Once(ctx, job, "draft", func(context.Context) (string, error) {
		fmt.Println("drafting")
		return os.Getenv("BATON_BUILD"), nil
	})
	if err != nil {
		return "", err
	}
	for range 2 {
		if _, err := baton.Send[Order](ctx, job, order.To[0], plain(order)); err != nil {
			return "", err
		}
	}
	answer, err := job.Ask(ctx, "Which region?")
	if err != nil {
		return "", err
	}
	return draft + "/" + answer, hold(ctx, order)
}
