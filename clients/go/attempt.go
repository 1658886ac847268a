package baton

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/baton.git/clients/go/batonv1"
)

// Work that came straight back would fill its history, and the server takes no more than a century.
const shortestPutOff, longestPutOff = 100 * time.Millisecond, 100 * 365 * 24 * time.Hour

// outcome is how one run of a handler ended.
type outcome struct {
	json  string
	files []File
	// Both are set if it failed.
	err     error
	failure *TaskError
}

// attempt runs the handler, again for each repair, and hands in what it gave or gives the work back.
func (l *lease) attempt() error {
	notes := newNotes(l)
	go notes.keepSending(l.ctx)
	saved := checkpoint{l.delivery.Handoff.CheckpointJson, l.delivery.Handoff.CheckpointCount}
	var refusal *batonv1.Refusal
	for l.stop.Err() == nil {
		job := &Job{lease: l, notes: notes, refusal: refusal, state: jobState{checkpoint: saved}}
		ended := l.run(job)
		flushing, cancel := l.untilOverdue(l.ctx)
		notes.send(flushing, true)
		cancel()
		if l.ctx.Err() != nil {
			return nil
		}
		var err error
		if refusal, err = l.handIn(job, ended); refusal == nil {
			return err
		}
		if l.isAtMostOnce() {
			return l.fail(&TaskError{Code: "result_refused", Message: refusal.RepairText})
		}
		saved = job.snapshot().checkpoint
	}
	return l.release(&batonv1.ReleaseHandoffRequest{})
}

// run gives nil if the handler outlasted its grace.
func (l *lease) run(job *Job) *outcome {
	trace := l.delivery.Handoff.GetTrace()
	carrier := propagation.MapCarrier{"traceparent": trace.GetTraceparent(), "tracestate": trace.GetTracestate()}
	job.ctx, job.cancel = context.WithCancelCause(propagation.TraceContext{}.Extract(l.ctx, carrier))
	defer job.cancel(ErrStopped)
	done := make(chan *outcome, 1)
	go func() {
		var ended *outcome
		defer func() {
			// After runtime.Goexit there is neither an outcome nor a panic.
			if cause := recover(); ended == nil {
				crash := &TaskError{Code: "panic", Message: fmt.Sprint(cmp.Or(cause, "the handler's goroutine exited"))}
				l.warn("a handler panicked", fmt.Errorf("%w\n%s", crash, debug.Stack()))
				ended = &outcome{err: crash, failure: crash}
			}
			done <- ended
		}()
		ended = outcomeOf(l.handle(job.ctx, job))
	}()
	select {
	case ended := <-done:
		return ended
	case <-l.stop.Done():
	case <-l.ctx.Done():
	}
	job.cancel(ErrStopped)
	select {
	case ended := <-done:
		return ended
	case <-time.After(l.options.Grace):
		l.warn("a handler is left running", errors.New("it did not return within its grace"))
		return nil
	}
}

func outcomeOf(output any, err error) *outcome {
	if err != nil {
		return &outcome{err: err, failure: taskErrorFrom(err)}
	}
	text, files, err := write(output)
	if err != nil {
		return outcomeOf(nil, notTaken(err))
	}
	return &outcome{json: text, files: files}
}

// handIn gives the refusal, if the output is to be repaired.
func (l *lease) handIn(job *Job, ended *outcome) (*batonv1.Refusal, error) {
	state := job.snapshot()
	wait := state.wait
	if wait == nil {
		if ended == nil {
			return nil, l.giveBack()
		}
		_, isDeliberate := errors.AsType[*TaskError](ended.err)
		switch {
		case ended.err == nil:
			return l.submitOutput(ended, state.attached)
		case l.isChildsQuestion(ended.err):
			wait = &pause{until: batonv1.WaitFor_WAIT_FOR_ANSWER}
		// Libraries report an ended context in many ways, so any ordinary error counts as the stop's.
		case l.stop.Err() != nil && !isDeliberate:
			return nil, l.giveBack()
		case ended.failure.RetryAfter > 0:
			delay := durationpb.New(min(max(ended.failure.RetryAfter, shortestPutOff), longestPutOff))
			return nil, l.release(&batonv1.ReleaseHandoffRequest{Note: l.messageOf(ended.failure), RetryAfter: delay})
		default:
			return nil, l.fail(ended.failure)
		}
	}
	switch {
	case l.isAtMostOnce() && (ended == nil || slices.ContainsFunc(state.toolCalls, isUnsaved)):
		return nil, l.fail(&TaskError{Code: "cannot_wait", Message: "the work is at most once, and a wait would repeat a tool call outside Once"})
	case wait.question != nil:
		return l.submitResult(&batonv1.SubmitResultRequest{Submission: &batonv1.SubmitResultRequest_Result{Result: wait.question}})
	}
	return nil, l.release(&batonv1.ReleaseHandoffRequest{WaitFor: wait.until})
}

func isUnsaved(toolCall []*scope) bool {
	return !slices.ContainsFunc(toolCall, func(around *scope) bool { return around.isSaved.Load() })
}

func (l *lease) isChildsQuestion(err error) bool {
	child, ok := errors.AsType[*HandoffError](err)
	return ok && errors.Is(child, ErrNeedsInput) && child.Handoff.GetParentId() == l.delivery.Handoff.Id && !l.delivery.Handoff.IsReview
}

func (l *lease) submitOutput(ended *outcome, attached []File) (*batonv1.Refusal, error) {
	ctx, cancel := l.untilOverdue(l.ctx)
	defer cancel()
	if err := l.store(ctx, ended.json, slices.Concat(ended.files, attached)); ctx.Err() != nil || reasonOf(err) == reasonLeaseLost {
		return nil, err
	} else if err != nil {
		return nil, l.fail(notTaken(err))
	}
	packet := &batonv1.ResultPacket{Output: &batonv1.ResultPacket_OutputJson{OutputJson: ended.json}}
	request := &batonv1.SubmitResultRequest{Submission: &batonv1.SubmitResultRequest_Result{Result: packet}}
	// A string may be the value, or a model's text that holds it.
	if text := ""; ended.json[0] == '"' && json.Unmarshal([]byte(ended.json), &text) == nil {
		request.Submission = &batonv1.SubmitResultRequest_RawText{RawText: text}
		request.TextMayBeValue = true
	}
	for _, file := range attached {
		request.Files = append(request.Files, file.stored())
	}
	return l.submitResult(request)
}

// store readies a value that the server is to keep.
func (l *lease) store(ctx context.Context, text string, files []File) error {
	if l.secrets.areIn(text) {
		return misfit("", errors.New("it holds the lease token or the end user's, which is a secret"))
	}
	return l.holder.uploadAll(ctx, files)
}

func (l *lease) submitResult(request *batonv1.SubmitResultRequest) (*batonv1.Refusal, error) {
	request.RestartsForRepair = !l.isAtMostOnce()
	response, err := l.submit(request)
	if errors.Is(err, ErrInvalid) {
		return nil, l.fail(notTaken(err))
	}
	if response.GetState() == batonv1.HandoffState_HANDOFF_STATE_WORKING {
		return response.Refusal, nil
	}
	return nil, err
}

func (l *lease) giveBack() error {
	if l.isAtMostOnce() {
		return l.fail(&TaskError{Code: "worker_stopped", Message: "the worker was stopped during the work"})
	}
	return l.release(&batonv1.ReleaseHandoffRequest{Note: "the worker was stopped"})
}

func (l *lease) release(request *batonv1.ReleaseHandoffRequest) error {
	ctx, cancel := l.untilOverdue(context.WithoutCancel(l.ctx))
	defer cancel()
	_, err := l.holder.handoffs().ReleaseHandoff(ctx, request)
	if errors.Is(err, ErrInvalid) {
		return l.fail(lasting("cannot_wait", "the work cannot be given back", err))
	}
	return err
}

func (l *lease) fail(cause *TaskError) error {
	l.warn("an attempt failed", cause)
	failure := &batonv1.TaskFailure{Code: clip(l.secrets.redacted(cmp.Or(cause.Code, "error")), 256), Message: l.messageOf(cause)}
	if cause.Retry != RetryDefault {
		failure.Retryable = new(cause.Retry == RetrySafe)
	}
	packet := &batonv1.ResultPacket{Status: batonv1.ResultStatus_RESULT_STATUS_FAILED, Failure: failure}
	_, err := l.submit(&batonv1.SubmitResultRequest{Submission: &batonv1.SubmitResultRequest_Result{Result: packet}})
	return err
}

func (l *lease) messageOf(cause *TaskError) string {
	return clip(l.secrets.redacted(cause.Message), messageBytes)
}

func (l *lease) isAtMostOnce() bool {
	return l.delivery.Envelope.GetDelivery().GetRetry().GetAtMostOnce()
}
