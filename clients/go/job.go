package baton

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"example.com/baton.git/clients/go/batonv1"
)

// Job is one run of a handler. Goroutines may share it. As a [Sender], it sends children.
//
// A handler runs again from its start after a crash, a question, a wait or a repair. Its finished
// children, answers and saved results are then handed back to it.
type Job struct {
	lease   *lease
	notes   *notes
	refusal *batonv1.Refusal
	keys    keys
	// Ends when this run is to.
	ctx    context.Context
	cancel context.CancelCauseFunc

	mutex sync.Mutex
	state jobState
}

type jobState struct {
	checkpoint         checkpoint
	hasSavedCheckpoint bool
	attached           []File
	// It holds whatever the handler returns.
	wait *pause
	// For each tool call that was allowed, the scopes that it was made in.
	toolCalls [][]*scope
}

type checkpoint struct {
	json   string
	number uint32
}

// pause is what a run ends to wait for: an answer to its question, or else something on the server.
type pause struct {
	question *batonv1.ResultPacket
	until    batonv1.WaitFor
}

// ID is the handoff's id.
func (j *Job) ID() string { return j.Delivery().Handoff.Id }

// String leaves the lease's tokens out.
func (j *Job) String() string { return "baton.Job(" + j.ID() + ")" }

// Goal is what is true once the task is done.
func (j *Job) Goal() string { return j.Delivery().Envelope.GetTask().GetGoal() }

// Attempt counts from 1.
func (j *Job) Attempt() int { return int(j.Delivery().Handoff.Attempt) }

// Delivery is all that was delivered. It holds the lease's tokens, so do not log it, or change it.
func (j *Job) Delivery() *batonv1.Delivery { return j.lease.delivery }

// Refusal says why the last run's result did not fit. It is nil unless this run is to repair that.
func (j *Job) Refusal() *batonv1.Refusal { return j.refusal }

// Client makes any other call under the lease, such as a transfer. It shares the worker's connection.
func (j *Job) Client() *Client { return j.lease.holder }

// Progress tells the sender how far the work is. The fraction is from 0 to 1.
func (j *Job) Progress(ctx context.Context, note string, fraction float64) error {
	return j.report(ctx, note, &fraction)
}

// Note tells the sender what is going on.
func (j *Job) Note(ctx context.Context, note string) error { return j.report(ctx, note, nil) }

func (j *Job) report(ctx context.Context, note string, fraction *float64) error {
	request := &batonv1.ReportProgressRequest{Note: clip(j.lease.secrets.redacted(note), 16<<10), Fraction: fraction}
	err := j.record(ctx, func(ctx context.Context) error { return j.notes.report(ctx, request) })
	return cmp.Or(err, j.stopped())
}

// Stream adds to the text that the sender reads as it is written. It never waits.
func (j *Job) Stream(text string) { j.notes.write(text) }

// AddUsage adds to what the run has consumed. A key, such as a provider's id of its reply, counts
// once. It may be empty.
func (j *Job) AddUsage(ctx context.Context, model string, usage *batonv1.Usage, key string) error {
	return j.record(ctx, func(ctx context.Context) error {
		_, err := j.Client().handoffs().AddUsage(ctx, &batonv1.AddUsageRequest{Model: model, Usage: usage, Key: key})
		return err
	})
}

// Checkpoint saves where a later run can resume.
func (j *Job) Checkpoint(ctx context.Context, value any) error {
	text, err := j.save(ctx, value, func(ctx context.Context, text string) error {
		return j.lease.report(ctx, &batonv1.ReportProgressRequest{CheckpointJson: text})
	})
	if err != nil {
		return err
	}
	j.change(func(state *jobState) {
		state.checkpoint, state.hasSavedCheckpoint = checkpoint{text, state.checkpoint.number + 1}, true
	})
	return j.stopped()
}

// Restore gives the last checkpoint. Once a run has resumed from one, equal sends and questions need
// keys of their own.
func Restore[T any](job *Job) (value T, found bool, err error) {
	state := job.snapshot()
	if state.checkpoint.json == "" {
		return value, false, nil
	}
	if !state.hasSavedCheckpoint {
		job.keys.resumedAt.Store(state.checkpoint.number)
	}
	value, err = read[T](state.checkpoint.json, job.lease.origin())
	return value, true, err
}

// Files gives those in its artifacts, its payload, the last step's result and the answers.
func (j *Job) Files() []File {
	delivery := j.Delivery()
	state := cmp.Or(delivery.Transfer.GetState(), delivery.Envelope.GetState())
	parts := partsOf(state.GetArtifacts(), payloadOf(delivery))
	parts = append(parts, partsOf(delivery.PreviousResult.GetArtifacts(), delivery.PreviousResult.GetOutputJson())...)
	for _, turn := range delivery.Handoff.Dialogue {
		if turn.IsAnswer {
			parts = append(parts, turn.Parts...)
		}
	}
	return j.lease.origin().filesIn(parts)
}

// Attach adds a file to the result of this run, beside its output.
func (j *Job) Attach(file File) {
	j.change(func(state *jobState) { state.attached = append(state.attached, file) })
}

func payloadOf(delivery *batonv1.Delivery) string {
	return cmp.Or(delivery.Transfer.GetPayloadJson(), delivery.Envelope.GetPayloadJson())
}

func (j *Job) calling(ctx context.Context) (*Client, context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if j.stopped() != nil {
		cancel(ErrStopped)
	}
	forget := context.AfterFunc(j.ctx, func() { cancel(ErrStopped) })
	return j.Client(), ctx, func() {
		forget()
		cancel(nil)
	}
}

// record makes a call that the run's stop does not cut short, since it records finished work.
func (j *Job) record(ctx context.Context, call func(context.Context) error) error {
	recording, cancel := context.WithCancelCause(j.lease.ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		if cause := context.Cause(ctx); !errors.Is(cause, ErrStopped) {
			cancel(cause)
		}
	})()
	err := call(recording)
	if reasonOf(err) == reasonLeaseLost {
		j.lease.end()
		return ErrStopped
	}
	return err
}

// save writes a value, uploads its files, and has keep record its text.
func (j *Job) save(ctx context.Context, value any, keep func(ctx context.Context, text string) error) (string, error) {
	text, files, err := write(value)
	if err != nil {
		return "", err
	}
	return text, j.record(ctx, func(ctx context.Context) error {
		if err := j.lease.store(ctx, text, files); err != nil {
			return err
		}
		return keep(ctx, text)
	})
}

func (j *Job) stopped() error { return context.Cause(j.ctx) }

func (j *Job) change(edit func(*jobState)) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	edit(&j.state)
}

func (j *Job) snapshot() jobState {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.state
}
