package baton

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	"example.com/baton.git/clients/go/batonv1"
)

// WaitForChildren returns nil if every child has ended. Otherwise it ends this run with
// [ErrStopped], and the work holds no slot until they have.
func (j *Job) WaitForChildren(ctx context.Context) error {
	return j.record(ctx, func(ctx context.Context) error {
		response, err := j.Client().handoffs().GetStatus(ctx, &batonv1.GetStatusRequest{HandoffId: j.ID()})
		if response.GetHandoff().GetLiveChildren() > 0 {
			return j.endFor(&pause{until: batonv1.WaitFor_WAIT_FOR_CHILDREN})
		}
		return err
	})
}

// Ask gives the sender's answer. With none yet, it ends this run with [ErrStopped], and a later one
// must ask in the same words.
func (j *Job) Ask(ctx context.Context, question string) (string, error) {
	return j.ask(j.keys.next(ctx, "ask "+question), question, j.keys.resumedAt.Load())
}

// AskWithKey is like [Job.Ask], for a question that has a name of its own.
func (j *Job) AskWithKey(key, question string) (string, error) { return j.ask(key, question, 0) }

func (j *Job) ask(key, question string, resumedAt uint32) (string, error) {
	handoff, question := j.Delivery().Handoff, j.lease.secrets.redacted(question)
	for _, asked := range handoff.Dialogue {
		if asked.IsAnswer || asked.Stage != handoff.Stage || asked.Key != key {
			continue
		}
		answer := slices.IndexFunc(handoff.Dialogue, func(turn *batonv1.DialogueTurn) bool {
			return turn.IsAnswer && turn.QuestionNumber == asked.QuestionNumber
		})
		switch {
		case answer < 0:
		case textOf(asked) != question:
			return "", keyConflict("the key was used for a question in other words")
		case asked.CheckpointCount < resumedAt:
			return "", keyConflict("an equal question was answered before the checkpoint: give each a key")
		default:
			return textOf(handoff.Dialogue[answer]), nil
		}
	}
	packet := &batonv1.ResultPacket{Status: batonv1.ResultStatus_RESULT_STATUS_NEEDS_INPUT, Question: question, QuestionKey: key}
	return "", j.endFor(&pause{question: packet})
}

func keyConflict(message string) error {
	return &Error{Code: codes.AlreadyExists, Reason: reasonKeyReused, Message: message}
}

// ToolCall is a call that a handler wants to make.
type ToolCall struct {
	Tool      string
	Arguments any
	// ID names this one call. If empty, it follows from the call and the number of equal ones before it.
	ID string
	// Release has a pending approval end this run with [ErrStopped]. A later one begins once it is
	// decided. Otherwise the run keeps its slot, and waits.
	Release bool
}

// Authorize returns nil if the tool may be called, and a [*ToolDeniedError] if it may not.
func (j *Job) Authorize(ctx context.Context, call ToolCall) error {
	err, scopes := j.untilDecided(ctx, call), scopesOf(ctx)
	for _, around := range scopes {
		if err == nil {
			around.hasToolCall.Store(true)
		} else {
			around.wasHeldBack.Store(true)
		}
	}
	if err == nil {
		j.change(func(state *jobState) { state.toolCalls = append(state.toolCalls, scopes) })
	}
	return err
}

func (j *Job) untilDecided(ctx context.Context, call ToolCall) error {
	arguments, _, err := write(call.Arguments)
	if err != nil {
		return err
	}
	request := &batonv1.AuthorizeToolCallRequest{Tool: call.Tool, ArgumentsJson: j.lease.secrets.redacted(arguments), CallId: call.ID}
	if call.ID == "" {
		request.CallId = j.keys.next(ctx, "tool "+call.Tool+" "+canonical(request.ArgumentsJson))
	}
	for j.stopped() == nil {
		// A stop must not drop the answer, since the approval may be used up by then.
		var answer *batonv1.AuthorizeToolCallResponse
		err := j.record(ctx, func(ctx context.Context) (err error) {
			answer, err = j.Client().handoffs().AuthorizeToolCall(ctx, request)
			return err
		})
		switch {
		case err != nil || answer.Decision == batonv1.ToolDecision_TOOL_DECISION_ALLOW:
			return err
		case answer.Decision != batonv1.ToolDecision_TOOL_DECISION_PENDING_APPROVAL:
			return &ToolDeniedError{answer.DenialReason, answer.Message}
		case !call.Release:
			err = j.awaitDecision(ctx, answer.ApprovalId)
		}
		if call.Release || j.stopped() != nil {
			return j.endFor(&pause{until: batonv1.WaitFor_WAIT_FOR_APPROVAL})
		}
		if err != nil {
			return err
		}
	}
	return ErrStopped
}

func (j *Job) awaitDecision(ctx context.Context, approvalID string) error {
	for event, err := range HandoffByID[any](j, j.ID()).Events(ctx, j.Delivery().Handoff.LastSequence) {
		if reasonOf(err) == reasonLeaseLost {
			break
		}
		if err != nil || event.GetContent().GetApprovalId() == approvalID {
			return err
		}
	}
	j.lease.end()
	return ErrStopped
}

func (j *Job) endFor(wait *pause) error {
	j.change(func(state *jobState) { state.wait = cmp.Or(state.wait, wait) })
	j.cancel(ErrStopped)
	return ErrStopped
}
