package baton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/baton.git/clients/go/batonv1"
)

const (
	intakePatience = 10 * time.Second
	// How long a result's reply may wait for the next offer.
	nextWait = 200 * time.Millisecond
)

// WorkerOptions has a default for each field that is zero.
type WorkerOptions struct {
	// Concurrency is how many handoffs it works on at a time: 1. One that has delegated lends its slot.
	Concurrency int
	// Lease is how long after this process dies its work is offered again: the server's default.
	Lease time.Duration
	// Grace is how long a handler has to return once its context has ended: 5 seconds.
	Grace time.Duration
	// Instance and Build say which process and version this is: BATON_INSTANCE and BATON_BUILD.
	Instance, Build string
	// Logger hears of failed attempts and outages: [slog.Default].
	Logger *slog.Logger
}

type worker struct {
	agent   *Client
	options WorkerOptions
	// Ends when the worker stops.
	stop context.Context
	// Ends when no more work is to be taken. What is under way goes on, until stop ends too.
	closing context.Context
	check   func(payload string) error
	handle  func(ctx context.Context, job *Job) (any, error)
}

// Serve does the work of the client's agent until ctx ends, and then gives its work back and returns nil.
//
// A payload that is no Payload is rejected. An output that is a string is read as a model's text. An
// error or a panic fails the attempt, and the worker goes on. The handler's context ends at a cancel,
// a lost lease or a stop.
func Serve[Payload, Output any](
	ctx context.Context,
	client *Client,
	handler func(ctx context.Context, payload Payload, job *Job) (Output, error),
	options WorkerOptions,
) error {
	options.Grace, options.Logger = cmp.Or(options.Grace, 5*time.Second), cmp.Or(options.Logger, slog.Default())
	options.Instance, options.Build = cmp.Or(options.Instance, os.Getenv("BATON_INSTANCE")), cmp.Or(options.Build, os.Getenv("BATON_BUILD"))
	closing, closeIntake := context.WithCancel(ctx)
	defer closeIntake()
	w := &worker{agent: client, options: options, stop: ctx, closing: closing}
	w.check = func(text string) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("reading the payload panicked: %v", cause)
			}
		}()
		_, err = read[Payload](text, origin{})
		return err
	}
	w.handle = func(ctx context.Context, job *Job) (any, error) {
		payload, err := read[Payload](payloadOf(job.Delivery()), job.lease.origin())
		if err != nil {
			return nil, err
		}
		output, err := handler(ctx, payload, job)
		// A pointer, so that a MarshalJSON with a pointer receiver is found.
		return &output, err
	}
	// A first call that does not wait shows at once whether the server and the token are right.
	if _, err := batonv1.NewAgentServiceClient(client).ListAgents(ctx, &batonv1.ListAgentsRequest{PageSize: 1}); err != nil && ctx.Err() == nil {
		return err
	}
	var slots sync.WaitGroup
	failures := make([]error, max(options.Concurrency, 1))
	for slot := range failures {
		slots.Go(func() {
			defer closeIntake()
			failures[slot] = w.fillSlot(closing, "")
		})
	}
	slots.Wait()
	return cmp.Or(failures...)
}

// With an ancestor, the slot is lent to work that its holder may be waiting for.
func (w *worker) fillSlot(open context.Context, ancestorID string) error {
	var next *batonv1.ReceiveHandoffRequest
	if ancestorID == "" {
		next = w.terms("", durationpb.New(nextWait))
	}
	var offer *batonv1.Delivery
	for {
		if offer == nil {
			var err error
			if offer, err = w.nextOffer(open, ancestorID); open.Err() == nil && err != nil {
				return err
			}
		}
		if open.Err() != nil {
			if offer != nil {
				// An offer that this does not reach lapses by itself.
				_, _ = w.acknowledge(offer, rejection(batonv1.RejectionReason_REJECTION_REASON_BUSY, "the worker was stopped"), time.Second)
			}
			return nil
		}
		switch isAccepted, err := w.answer(offer); {
		case err != nil:
			return err
		case isAccepted:
			offer = w.workOn(offer, next)
		default:
			offer = nil
		}
	}
}

func (w *worker) terms(ancestorID string, wait *durationpb.Duration) *batonv1.ReceiveHandoffRequest {
	terms := &batonv1.ReceiveHandoffRequest{
		Wait: wait, AncestorId: ancestorID, IncludeDeeper: ancestorID != "", Instance: w.options.Instance, Build: w.options.Build,
	}
	if w.options.Lease != 0 {
		terms.LeasePeriod = durationpb.New(w.options.Lease)
	}
	return terms
}

// Work is offered first and accepted after, so that a delivery which is lost costs no attempt.
func (w *worker) nextOffer(ctx context.Context, ancestorID string) (*batonv1.Delivery, error) {
	for {
		response, err := waiting(func(wait *durationpb.Duration) (*batonv1.ReceiveHandoffResponse, error) {
			return w.agent.withPatience(intakePatience).handoffs().ReceiveHandoff(ctx, w.terms(ancestorID, wait))
		})
		switch {
		case response.GetDelivery() != nil:
			return response.Delivery, nil
		// The renewal of a token may be late.
		case errors.Is(err, ErrUnavailable) || (reasonOf(err) == reasonUnauthenticated && w.agent.hasTokenFile):
			w.options.Logger.Warn("still asking for work", "error", err)
			_ = sleep(ctx, time.Second)
		case err != nil:
			return nil, err
		}
	}
}

// answer completes an offer that it accepts. It fails only where the worker cannot go on.
func (w *worker) answer(offer *batonv1.Delivery) (isAccepted bool, err error) {
	answer := &batonv1.Acknowledgment{Answer: &batonv1.Acknowledgment_Accept{Accept: &batonv1.Acceptance{}}}
	if err := w.check(payloadOf(offer)); err != nil {
		message := clip(secretsOf(offer.Lease).redacted(err.Error()), messageBytes)
		answer = rejection(batonv1.RejectionReason_REJECTION_REASON_INVALID_PAYLOAD, message)
	}
	response, err := w.acknowledge(offer, answer, intakePatience)
	if response.GetLease() != nil {
		response.Lease.UserToken = offer.Lease.UserToken
		offer.Lease, offer.Handoff.Attempt = response.Lease, response.Attempt
		return true, nil
	}
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrNotFound) || errors.Is(err, errOverdue) || reasonOf(err) == reasonLeaseLost {
		return false, nil
	}
	return false, err
}

func (w *worker) acknowledge(offer *batonv1.Delivery, answer *batonv1.Acknowledgment, patience time.Duration) (*batonv1.AcknowledgeHandoffResponse, error) {
	ctx, cancel := w.untilOverdue(context.WithoutCancel(w.stop))
	defer cancel()
	holder := w.agent.underLease(offer.Lease).withPatience(patience)
	return holder.handoffs().AcknowledgeHandoff(ctx, &batonv1.AcknowledgeHandoffRequest{Acknowledgment: answer})
}

func rejection(reason batonv1.RejectionReason, message string) *batonv1.Acknowledgment {
	return &batonv1.Acknowledgment{Answer: &batonv1.Acknowledgment_Reject{Reject: &batonv1.Rejection{Reason: reason, Message: message}}}
}

// workOn gives the offer that came with the result's reply, if any.
func (w *worker) workOn(delivery *batonv1.Delivery, next *batonv1.ReceiveHandoffRequest) *batonv1.Delivery {
	held := w.newLease(delivery, next)
	lending, stopLending := context.WithCancel(w.stop)
	var chores sync.WaitGroup
	chores.Go(held.renew)
	chores.Go(held.watch)
	chores.Go(func() {
		select {
		case <-held.delegated:
			// What concerns more than this handoff shows at the slot's own next receive.
			_ = w.fillSlot(lending, delivery.Handoff.Id)
		case <-lending.Done():
		}
	})
	if err := held.attempt(); err != nil {
		held.warn("the work was abandoned", err)
	}
	held.end()
	stopLending()
	chores.Wait()
	return held.nextOffer
}
