package baton

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/baton.git/clients/go/batonv1"
)

// Once gives the result that is saved under the name. With none, it runs work and saves that.
// A name can be used once in a run. What work sends, asks or authorizes must use work's own context.
func Once[T any](ctx context.Context, job *Job, name string, work func(ctx context.Context) (T, error)) (T, error) {
	return once(ctx, job, name, false, work)
}

// AtMostOnce is [Once] for a side effect. If an earlier run began it and saved nothing, it does not
// run again, and the error is an [ErrMayHaveRun]. To say that nothing was done, work returns a
// [*TaskError] with [RetrySafe] or a RetryAfter.
func AtMostOnce[T any](ctx context.Context, job *Job, name string, work func(ctx context.Context) (T, error)) (T, error) {
	return once(ctx, job, name, true, work)
}

// fromOnce marks an error that says nothing of what the code around its Once did.
type fromOnce struct{ error }

func (e fromOnce) Unwrap() error { return e.error }

func once[T any](ctx context.Context, job *Job, name string, atMostOnce bool, work func(context.Context) (T, error)) (none T, err error) {
	if err := job.stopped(); err != nil {
		return none, err
	}
	var text string
	// A start or a result that is dropped halfway would leave a side effect in doubt.
	steady, service := context.WithoutCancel(ctx), job.Client().handoffs()
	err = job.record(steady, func(ctx context.Context) error {
		response, err := service.BeginOnce(ctx, &batonv1.BeginOnceRequest{Name: name, AtMostOnce: atMostOnce})
		text = response.GetValueJson()
		return err
	})
	if err != nil {
		return none, err
	}
	if text == "" {
		own := &scope{name: name}
		value, err := work(context.WithValue(ctx, scopesKey{}, append(slices.Clip(scopesOf(ctx)), own)))
		if err == nil {
			text, err = job.save(steady, &value, func(ctx context.Context, text string) error {
				_, err := service.FinishOnce(ctx, &batonv1.FinishOnceRequest{Name: name, ValueJson: text})
				return err
			})
			if err != nil && !errors.Is(err, ErrStopped) {
				err = lasting("result_not_saved", fmt.Sprintf("the result of %q cannot be saved", name), err)
			}
		}
		if err != nil {
			if !atMostOnce || didNothing(err, own) {
				// The work's own error says more than one from here would.
				_, _ = service.FinishOnce(job.lease.ctx, &batonv1.FinishOnceRequest{Name: name, Withdraw: true})
			}
			return none, fromOnce{err}
		}
		own.isSaved.Store(true)
	}
	// Every run reads the saved text, so that all see the same value.
	value, err := read[T](text, job.lease.origin())
	if err != nil {
		return none, lasting("result_not_read", fmt.Sprintf("the result of %q cannot be read", name), err)
	}
	return value, nil
}

func didNothing(err error, own *scope) bool {
	_, isFromInner := errors.AsType[fromOnce](err)
	_, isDenial := errors.AsType[*ToolDeniedError](err)
	failure := taskErrorFrom(err)
	saysSo := !isFromInner && (failure.RetryAfter > 0 || failure.Retry == RetrySafe)
	return saysSo || (own.wasHeldBack.Load() && !own.hasToolCall.Load() && (isDenial || errors.Is(err, ErrStopped)))
}
