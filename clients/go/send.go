package baton

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/baton.git/clients/go/batonv1"
)

// Sender is a [*Client], or a [*Job], whose sends are children of its handoff.
type Sender interface {
	// calling gives the client, and a context that also ends when the sender must stop.
	calling(ctx context.Context) (*Client, context.Context, context.CancelFunc)
}

func (c *Client) calling(ctx context.Context) (*Client, context.Context, context.CancelFunc) {
	return c, ctx, func() {}
}

// SendOption adds to a send.
type SendOption func(*outgoing)

type outgoing struct {
	request *batonv1.SendHandoffRequest
	files   []File
}

// WithEnvelope merges in anything else, such as routes, a policy, a budget or retries.
func WithEnvelope(envelope *batonv1.Envelope) SendOption {
	return func(o *outgoing) { proto.Merge(o.request.Envelope, envelope) }
}

// WithGoal says what is true once the task is done.
func WithGoal(goal string) SendOption {
	return WithEnvelope(&batonv1.Envelope{Task: &batonv1.Task{Goal: goal}})
}

// WithTimeout sets the time allowed. A context's deadline ends only the wait, and not the handoff.
func WithTimeout(timeout time.Duration) SendOption {
	return WithEnvelope(&batonv1.Envelope{Task: &batonv1.Task{Due: &batonv1.Task_Timeout{Timeout: durationpb.New(timeout)}}})
}

// WithTools names the tools that the receiver may call.
func WithTools(tools ...string) SendOption {
	return WithEnvelope(&batonv1.Envelope{Policy: &batonv1.Policy{AllowedTools: &batonv1.StringList{Values: tools}}})
}

// WithLabel adds a label, by which the handoff can be found.
func WithLabel(key, value string) SendOption {
	return WithEnvelope(&batonv1.Envelope{Metadata: &batonv1.EnvelopeMetadata{Labels: map[string]string{key: value}}})
}

// WithFile adds a file that travels beside the payload.
func WithFile(file File) SendOption {
	return func(o *outgoing) {
		artifact := &batonv1.Artifact{Name: file.Name, Parts: []*batonv1.Part{{Content: &batonv1.Part_File{File: file.stored()}}}}
		WithEnvelope(&batonv1.Envelope{State: &batonv1.WorkState{Artifacts: []*batonv1.Artifact{artifact}}})(o)
		o.files = append(o.files, file)
	}
}

// WithKey sets the idempotency key: a send with the same one gets the first handoff back.
// A child with none gets one from its content and the number of equal sends before it.
func WithKey(key string) SendOption {
	return func(o *outgoing) { o.request.IdempotencyKey = key }
}

// WithUserToken gives the token of the person for whom the work is done.
func WithUserToken(token string) SendOption {
	return func(o *outgoing) { o.request.UserToken = token }
}

// Send hands a payload to an agent, and waits for its output. T becomes the output schema, unless it
// is a string or any. The agent may be empty where [WithEnvelope] gives the routes.
func Send[T any](ctx context.Context, from Sender, agent string, payload any, options ...SendOption) (output T, err error) {
	status, err := send[T](ctx, from, agent, payload, options, true)
	if err != nil {
		return output, err
	}
	return HandoffByID[T](from, status.GetId()).resultFrom(ctx, status)
}

// Start is like [Send], but returns once the handoff is on disk.
func Start[T any](ctx context.Context, from Sender, agent string, payload any, options ...SendOption) (*Handoff[T], error) {
	status, err := send[T](ctx, from, agent, payload, options, false)
	if err != nil {
		return nil, err
	}
	return HandoffByID[T](from, status.GetId()), nil
}

func send[T any](ctx context.Context, from Sender, agent string, payload any, options []SendOption, waits bool) (*batonv1.Handoff, error) {
	out, err := compose[T](agent, payload, options)
	if err != nil {
		return nil, err
	}
	request, trace := out.request, propagation.MapCarrier{}
	if (propagation.TraceContext{}).Inject(ctx, trace); len(trace) > 0 {
		request.Trace = &batonv1.TraceContext{Traceparent: trace["traceparent"], Tracestate: trace["tracestate"]}
	}
	if job, isChild := from.(*Job); isChild {
		if request.IdempotencyKey == "" {
			request.IdempotencyKey, request.ResumedAtCheckpoint = job.keys.forSend(ctx, request.Envelope), job.keys.resumedAt.Load()
		}
		job.lease.markDelegated()
	}
	client, ctx, cancel := from.calling(ctx)
	defer cancel()
	if err := client.uploadAll(ctx, out.files); err != nil {
		return nil, err
	}
	response, err := waiting(func(wait *durationpb.Duration) (*batonv1.SendHandoffResponse, error) {
		if waits {
			request.Wait = wait
		}
		return client.handoffs().SendHandoff(ctx, request)
	})
	return response.GetHandoff(), err
}

func compose[T any](agent string, payload any, options []SendOption) (*outgoing, error) {
	text, files, err := write(payload)
	if err != nil {
		return nil, err
	}
	envelope := &batonv1.Envelope{Task: &batonv1.Task{}, ReturnContract: &batonv1.ReturnContract{}, Metadata: &batonv1.EnvelopeMetadata{}}
	if agent != "" {
		envelope.Route = &batonv1.Route{Agent: agent}
	}
	if text != "null" {
		envelope.PayloadJson = text
	}
	out := &outgoing{&batonv1.SendHandoffRequest{Envelope: envelope}, files}
	for _, option := range options {
		option(out)
	}
	if envelope.ReturnContract.OutputSchemaJson == "" {
		envelope.ReturnContract.OutputSchemaJson, err = schemaOf[T]()
	}
	return out, err
}
