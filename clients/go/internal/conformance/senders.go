package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"

	baton "example.com/baton.git/clients/go"
)

var kinds = map[string]error{
	"invalid": baton.ErrInvalid, "denied": baton.ErrDenied, "not_found": baton.ErrNotFound, "conflict": baton.ErrConflict,
	"unavailable": baton.ErrUnavailable, "needs_input": baton.ErrNeedsInput, "failed": baton.ErrFailed,
	"canceled": baton.ErrCanceled, "partial": baton.ErrPartial, "output": baton.ErrMisfit,
}

func send(ctx context.Context, client *baton.Client, mode, agent string, order Order) (Order, error) {
	var options []baton.SendOption
	switch mode {
	case "send":
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT")})
		return baton.Send[Order](ctx, client, agent, order)
	case "loose":
		return baton.HandoffByID[Order](client, must(baton.Start[any](ctx, client, agent, order)).ID()).Result(ctx)
	case "upload":
		order.File = new(must(baton.FileFromPath(os.Args[3])))
	case "follow":
		options = append(options, baton.WithKey(os.Args[3]))
	}
	handoff, err := baton.Start[Order](ctx, client, agent, order, options...)
	if err != nil {
		return order, err
	}
	fmt.Println("sent", handoff.ID())
	switch mode {
	case "follow":
		for event, err := range handoff.Events(ctx, 0) {
			fmt.Println("event", must(event, err).Sequence)
		}
	case "read":
		err = readAndAnswer(ctx, handoff)
	case "cancel":
		err = handoff.Cancel(ctx, "")
	case "upload":
		for _, file := range must(handoff.Files(ctx)) {
			fmt.Printf("file %s %x\n", file.Name, sha256.Sum256(must(file.Bytes(ctx))))
		}
	}
	if err != nil {
		return order, err
	}
	return handoff.Result(ctx)
}

func readAndAnswer(ctx context.Context, handoff *baton.Handoff[Order]) error {
	var text strings.Builder
	for piece, err := range handoff.Text(ctx) {
		text.WriteString(must(piece, err).Text)
	}
	fmt.Println("text", string(must(json.Marshal(text.String()))))
	_, err := handoff.Result(ctx)
	if asked, ok := errors.AsType[*baton.HandoffError](err); ok && errors.Is(err, baton.ErrNeedsInput) {
		fmt.Println("question", asked.Question())
		return handoff.Answer(ctx, "Europe")
	}
	return err
}

func flood(client *baton.Client, agent string, order Order, count, concurrency int) {
	var senders sync.WaitGroup
	var taken atomic.Int64
	started := time.Now()
	for range concurrency {
		senders.Go(func() {
			for taken.Add(1) <= int64(count) {
				if _, err := baton.Send[Order](context.Background(), client, agent, order); err != nil {
					complain(err)
				} else {
					fmt.Println("done")
				}
			}
		})
	}
	senders.Wait()
	fmt.Println("rate", float64(count)/time.Since(started).Seconds())
}

func complain(err error) {
	reason := "INVALID_OUTPUT"
	if failure, ok := errors.AsType[*baton.Error](err); ok {
		reason = strings.TrimPrefix(failure.Reason.String(), "ERROR_REASON_")
		for field := range failure.Fields {
			fmt.Println("field", field)
		}
	} else if ended, ok := errors.AsType[*baton.HandoffError](err); ok {
		reason = strings.TrimPrefix(ended.Handoff.Reason.String(), "EVENT_REASON_")
	}
	for name, kind := range kinds {
		if errors.Is(err, kind) {
			fmt.Println("error", name, reason, strings.ReplaceAll(err.Error(), "\n", " "))
			return
		}
	}
	log.Fatal(err)
}
