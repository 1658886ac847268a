package baton

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/baton.git/clients/go/batonv1"
)

const (
	// Most work is done sooner, and so needs no stream to hear of a cancel.
	unwatched = 200 * time.Millisecond
	// A worker that is stopping waits no longer for a server that is down.
	timeToGiveBack = 5 * time.Second
)

// lease is the right to work on one handoff: its heartbeats, its end, and the result given under it.
type lease struct {
	*worker
	delivery *batonv1.Delivery
	// Calls with the lease's token, which outlives the agent's.
	holder  *Client
	secrets secrets
	// Ends once the lease is known to be over.
	ctx context.Context
	end func()
	// Closed once the handoff has a child.
	delegated     chan struct{}
	markDelegated func()
	// What to ask for with the result, and what that gave.
	next      *batonv1.ReceiveHandoffRequest
	nextOffer *batonv1.Delivery
}

func (w *worker) newLease(delivery *batonv1.Delivery, next *batonv1.ReceiveHandoffRequest) *lease {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(w.stop))
	l := &lease{
		worker: w, delivery: delivery, holder: w.agent.underLease(delivery.Lease), secrets: secretsOf(delivery.Lease),
		ctx: ctx, end: func() { cancel(ErrStopped) }, delegated: make(chan struct{}), next: next,
	}
	l.markDelegated = sync.OnceFunc(func() { close(l.delegated) })
	if delivery.Handoff.LiveChildren > 0 {
		l.markDelegated()
	}
	return l
}

func (l *lease) origin() origin { return origin{l.holder, l.delivery.Handoff.Id} }

func (l *lease) warn(message string, cause error) {
	l.options.Logger.Warn(message, "handoff", l.delivery.Handoff.Id, "error", l.secrets.redacted(cause.Error()))
}

func (l *lease) renew() {
	period := max(l.delivery.Lease.Period.AsDuration(), time.Second)
	for sleep(l.ctx, period/3) == nil {
		// Other failures show where the lease is watched, or when the result is submitted.
		_ = l.report(l.ctx, &batonv1.ReportProgressRequest{})
	}
}

func (l *lease) report(ctx context.Context, request *batonv1.ReportProgressRequest) error {
	response, err := l.holder.handoffs().ReportProgress(ctx, request)
	if response.GetStop() || reasonOf(err) == reasonLeaseLost {
		l.end()
	}
	return err
}

// watch sees a cancel at once, where the next heartbeat may be far off.
func (l *lease) watch() {
	if sleep(l.ctx, unwatched) != nil {
		return
	}
	err := l.follow(l.agent.withPatience(forever))
	if reasonOf(err) == reasonUnauthenticated {
		err = l.follow(l.holder)
	}
	if err == nil || reasonOf(err) == reasonLeaseLost {
		l.end()
	} else if l.ctx.Err() == nil {
		l.warn("the lease cannot be watched", err)
	}
}

// follow waits for the event that ends the lease.
func (l *lease) follow(client *Client) error {
	for event, err := range client.events(l.ctx, l.delivery.Handoff.Id, l.delivery.Handoff.LastSequence) {
		if event.GetReason() == batonv1.EventReason_EVENT_REASON_DELEGATED {
			l.markDelegated()
		}
		// An event, such as an approval, can come between the offer and its acceptance.
		if state := event.GetState(); state != batonv1.HandoffState_HANDOFF_STATE_OFFERED && state != batonv1.HandoffState_HANDOFF_STATE_WORKING {
			return err
		}
	}
	return nil
}

// submit also asks for the slot's next offer, which saves a call.
func (l *lease) submit(request *batonv1.SubmitResultRequest) (*batonv1.SubmitResultResponse, error) {
	// The result itself ends the lease, and that must not drop the reply.
	ctx, cancel := l.untilOverdue(context.WithoutCancel(l.ctx))
	defer cancel()
	request.RequestId = newRequestID()
	if l.next != nil && l.closing.Err() == nil {
		asking := proto.CloneOf(request)
		asking.LeaseToken, asking.Next = l.delivery.Lease.Token, l.next
		response, err := l.agent.withPatience(forever).handoffs().SubmitResult(ctx, asking)
		if reasonOf(err) != reasonUnauthenticated {
			l.nextOffer = response.GetNext()
			return response, err
		}
	}
	return l.holder.handoffs().SubmitResult(ctx, request)
}

var errOverdue = errors.New("the server did not answer before the worker stopped")

// untilOverdue gives a context that outlasts the worker's stop, but not by much.
func (w *worker) untilOverdue(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	forget := context.AfterFunc(w.stop, func() {
		_ = sleep(ctx, timeToGiveBack)
		cancel(errOverdue)
	})
	return ctx, func() {
		forget()
		cancel(nil)
	}
}
