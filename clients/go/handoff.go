package baton

import (
	"context"
	"errors"
	"iter"
	"sync"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/baton.git/clients/go/batonv1"
)

// Handoff is a sender's handle on a handoff whose output is a T. Goroutines may share it.
type Handoff[T any] struct {
	sender Sender

	mutex        sync.Mutex
	id           string
	questionSeen uint32
}

// TextPiece is some of the text that a holder streams.
type TextPiece struct {
	Text string
	// StartsAnew makes the text before this piece void.
	StartsAnew bool
}

// HandoffByID gives a handle on a handoff that was sent earlier.
func HandoffByID[T any](from Sender, id string) *Handoff[T] { return &Handoff[T]{sender: from, id: id} }

// ID is its id, or after a wait that of its newest redrive.
func (h *Handoff[T]) ID() string {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.id
}

// Status gives the handoff as it stands.
func (h *Handoff[T]) Status(ctx context.Context) (*batonv1.Handoff, error) { return h.status(ctx, nil) }

// Result waits until it has ended or has a question. Unless it completed, that is a [*HandoffError].
func (h *Handoff[T]) Result(ctx context.Context) (T, error) { return h.resultFrom(ctx, nil) }

// Files waits as [Handoff.Result] does, and gives the files of the result's artifacts and output.
func (h *Handoff[T]) Files(ctx context.Context) ([]File, error) {
	result, err := h.outcome(ctx, nil)
	if err != nil {
		return nil, err
	}
	return h.origin(ctx).filesIn(partsOf(result.GetArtifacts(), result.GetOutputJson())), nil
}

// Events gives those after a sequence number, up to the one that ends it, without gap or repeat.
func (h *Handoff[T]) Events(ctx context.Context, after uint32) iter.Seq2[*batonv1.HandoffEvent, error] {
	return func(yield func(*batonv1.HandoffEvent, error) bool) {
		client, ctx, cancel := h.sender.calling(ctx)
		defer cancel()
		client.events(ctx, h.ID(), after)(yield)
	}
}

// Text gives what its holders stream, until it has ended or has an open question.
func (h *Handoff[T]) Text(ctx context.Context) iter.Seq2[TextPiece, error] {
	return func(yield func(TextPiece, error) bool) {
		for event, err := range h.Events(ctx, 0) {
			if content := event.GetContent(); content.GetText() != "" && !yield(TextPiece{content.Text, content.StartsText}, nil) {
				return
			}
			// The reader may be the one who has to answer.
			if event.GetState() == batonv1.HandoffState_HANDOFF_STATE_NEEDS_INPUT {
				var now *batonv1.Handoff
				if now, err = h.Status(ctx); now.GetLastSequence() == event.Sequence {
					return
				}
			}
			if err != nil {
				yield(TextPiece{}, err)
				return
			}
		}
	}
}

// Answer answers the question that [Handoff.Result] gave last, or else the open one.
func (h *Handoff[T]) Answer(ctx context.Context, text string) error {
	return h.provide(ctx, &batonv1.ProvideInputRequest{Parts: []*batonv1.Part{{Content: &batonv1.Part_Text{Text: text}}}})
}

// AcceptDraft takes the draft as the result, in place of answering.
func (h *Handoff[T]) AcceptDraft(ctx context.Context) error {
	return h.provide(ctx, &batonv1.ProvideInputRequest{AcceptDraft: true})
}

// Cancel calls it off, with its descendants.
func (h *Handoff[T]) Cancel(ctx context.Context, note string) error {
	client, ctx, cancel := h.sender.calling(ctx)
	defer cancel()
	_, err := client.handoffs().CancelHandoff(ctx, &batonv1.CancelHandoffRequest{HandoffId: h.ID(), Note: note})
	return err
}

func (h *Handoff[T]) status(ctx context.Context, wait *durationpb.Duration) (*batonv1.Handoff, error) {
	client, ctx, cancel := h.sender.calling(ctx)
	defer cancel()
	response, err := client.handoffs().GetStatus(ctx, &batonv1.GetStatusRequest{HandoffId: h.ID(), Wait: wait})
	return response.GetHandoff(), err
}

func (h *Handoff[T]) provide(ctx context.Context, request *batonv1.ProvideInputRequest) error {
	h.mutex.Lock()
	request.HandoffId, request.QuestionNumber, h.questionSeen = h.id, h.questionSeen, 0
	h.mutex.Unlock()
	if request.QuestionNumber == 0 {
		status, err := h.Status(ctx)
		if err != nil {
			return err
		}
		// With no open question, any number gets the error that says so.
		request.QuestionNumber = max(status.GetOpenQuestion(), 1)
	}
	client, ctx, cancel := h.sender.calling(ctx)
	defer cancel()
	_, err := client.handoffs().ProvideInput(ctx, request)
	return err
}

func (h *Handoff[T]) resultFrom(ctx context.Context, known *batonv1.Handoff) (output T, err error) {
	result, err := h.outcome(ctx, known)
	text := result.GetOutputJson()
	if plain, isText := result.GetOutput().(*batonv1.ResultPacket_OutputText); isText {
		text, _, err = write(plain.OutputText)
	}
	if err != nil {
		return output, err
	}
	return read[T](text, h.origin(ctx))
}

func (h *Handoff[T]) outcome(ctx context.Context, status *batonv1.Handoff) (_ *batonv1.ResultPacket, err error) {
	for !status.GetIsFinal() && status.GetState() != batonv1.HandoffState_HANDOFF_STATE_NEEDS_INPUT {
		if status, err = waiting(func(wait *durationpb.Duration) (*batonv1.Handoff, error) { return h.status(ctx, wait) }); err != nil {
			return nil, err
		}
	}
	h.mutex.Lock()
	h.id, h.questionSeen = status.Id, status.OpenQuestion
	h.mutex.Unlock()
	switch {
	case status.State != batonv1.HandoffState_HANDOFF_STATE_COMPLETED:
		return nil, &HandoffError{status}
	case status.IsErased:
		return nil, misfit("", errors.New("the result was erased"))
	}
	return status.Result, nil
}

func (h *Handoff[T]) origin(ctx context.Context) origin {
	client, _, cancel := h.sender.calling(ctx)
	cancel()
	return origin{client, h.ID()}
}
