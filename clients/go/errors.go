package baton

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/baton.git/clients/go/batonv1"
)

// Kinds of [Error], for [errors.Is].
var (
	ErrInvalid     = errors.New("the request is invalid")
	ErrDenied      = errors.New("the caller may not do this")
	ErrNotFound    = errors.New("there is no such thing")
	ErrConflict    = errors.New("the request conflicts with what is stored")
	ErrUnavailable = errors.New("the server is unavailable")
	// ErrMayHaveRun says that an earlier run began the work of [AtMostOnce], and saved no result.
	ErrMayHaveRun = errors.New("the side effect may have run")
)

// Kinds of [HandoffError], for [errors.Is].
var (
	ErrNeedsInput = errors.New("the handoff has a question")
	ErrFailed     = errors.New("the handoff failed")
	ErrCanceled   = errors.New("the handoff was canceled")
	ErrPartial    = errors.New("the handoff was done only in part")
)

// ErrMisfit says that a value does not fit its type, or cannot be written as JSON.
var ErrMisfit = errors.New("the value does not fit")

// ErrStopped says that this run of a handler is to end: the work was canceled, the worker is
// stopping, or it has to wait. Return it. It is also a [context.Canceled].
var ErrStopped = fmt.Errorf("the work is to stop: %w", context.Canceled)

// Error is a call that failed.
type Error struct {
	Code codes.Code
	// Reason is unspecified if something other than Baton refused the call.
	Reason   batonv1.ErrorReason
	Message  string
	Metadata map[string]string
	// Fields says what is wrong with each field that is at fault.
	Fields map[string]string
	// RetryAfter is the pause that the server asked for.
	RetryAfter time.Duration

	isFromServer bool
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus lets [status.Code] read it.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// Is matches its kind.
func (e *Error) Is(kind error) bool {
	switch e.Code {
	case codes.InvalidArgument:
		return kind == ErrInvalid
	case codes.Unauthenticated, codes.PermissionDenied:
		return kind == ErrDenied
	case codes.NotFound:
		return kind == ErrNotFound
	case codes.AlreadyExists, codes.Aborted, codes.FailedPrecondition:
		return kind == ErrConflict || (kind == ErrMayHaveRun && e.Reason == reasonMayHaveRun)
	}
	return kind == ErrUnavailable && (e.Reason == reasonUnavailable || e.Reason == reasonOverloaded)
}

// HandoffError is a handoff that has a question, or has ended without a whole result.
type HandoffError struct {
	// Handoff is as it now stands, with any draft or partial result.
	Handoff *batonv1.Handoff
}

// Question is what the receiver asks, if it does.
func (e *HandoffError) Question() string {
	if dialogue := e.Handoff.GetDialogue(); len(dialogue) > 0 && e.Unwrap() == ErrNeedsInput {
		return textOf(dialogue[len(dialogue)-1])
	}
	return ""
}

// Unwrap gives its kind.
func (e *HandoffError) Unwrap() error {
	switch e.Handoff.GetState() {
	case batonv1.HandoffState_HANDOFF_STATE_NEEDS_INPUT:
		return ErrNeedsInput
	case batonv1.HandoffState_HANDOFF_STATE_PARTIAL:
		return ErrPartial
	case batonv1.HandoffState_HANDOFF_STATE_CANCELED:
		return ErrCanceled
	}
	return ErrFailed
}

func (e *HandoffError) Error() string {
	id, failures := e.Handoff.GetId(), e.Handoff.GetFailures()
	switch kind := e.Unwrap(); {
	case kind == ErrNeedsInput:
		return fmt.Sprintf("handoff %s asks: %s", id, e.Question())
	case kind == ErrCanceled:
		return fmt.Sprintf("handoff %s was canceled", id)
	case kind == ErrPartial:
		return fmt.Sprintf("handoff %s was done only in part", id)
	case len(failures) > 0:
		return fmt.Sprintf("handoff %s failed: %s", id, failures[len(failures)-1].GetMessage())
	}
	return fmt.Sprintf("handoff %s failed: %s", id, e.Handoff.GetFailureCode())
}

// ToolDeniedError says that a tool may not be called. It is an [ErrDenied].
type ToolDeniedError struct {
	Reason batonv1.DenialReason
	// Message has any approver's note, for a model to read.
	Message string
}

func (e *ToolDeniedError) Error() string { return e.Message }

// Unwrap gives its kind.
func (e *ToolDeniedError) Unwrap() error { return ErrDenied }

const (
	reasonInvalidRequest   = batonv1.ErrorReason_ERROR_REASON_INVALID_REQUEST
	reasonKeyReused        = batonv1.ErrorReason_ERROR_REASON_IDEMPOTENCY_KEY_REUSED
	reasonLeaseLost        = batonv1.ErrorReason_ERROR_REASON_LEASE_LOST
	reasonLimitExceeded    = batonv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED
	reasonMayHaveRun       = batonv1.ErrorReason_ERROR_REASON_MAY_HAVE_RUN
	reasonOverloaded       = batonv1.ErrorReason_ERROR_REASON_OVERLOADED
	reasonResultDoesNotFit = batonv1.ErrorReason_ERROR_REASON_RESULT_DOES_NOT_FIT
	reasonUnauthenticated  = batonv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED
	reasonUnavailable      = batonv1.ErrorReason_ERROR_REASON_UNAVAILABLE
)

func reasonOf(err error) batonv1.ErrorReason {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Reason
	}
	return batonv1.ErrorReason_ERROR_REASON_UNSPECIFIED
}

func invalid(message string) error {
	return &Error{Code: codes.InvalidArgument, Reason: reasonInvalidRequest, Message: message}
}

// errorFrom reads a gRPC status, which may have come from the network or a proxy.
func (l *link) errorFrom(err error) *Error {
	given := status.Convert(err)
	failure := &Error{Code: given.Code(), Message: given.Message(), Fields: map[string]string{}}
	for _, detail := range given.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == "baton" {
				failure.Reason = batonv1.ErrorReason(batonv1.ErrorReason_value["ERROR_REASON_"+detail.GetReason()])
				failure.Metadata, failure.isFromServer = detail.GetMetadata(), true
			}
		case *errdetails.BadRequest:
			for _, violation := range detail.GetFieldViolations() {
				failure.Fields[violation.GetField()] = violation.GetDescription()
			}
		case *errdetails.RetryInfo:
			failure.RetryAfter = detail.GetRetryDelay().AsDuration()
		}
	}
	if failure.isFromServer {
		return failure
	}
	switch failure.Code {
	case codes.Unavailable, codes.Unknown, codes.Internal, codes.Canceled, codes.DeadlineExceeded:
		failure.Code, failure.Reason = codes.Unavailable, reasonUnavailable
		failure.Message = fmt.Sprintf("no Baton server answered at %s: %s", l.address, failure.Message)
	default:
		failure.Message = fmt.Sprintf("%s refused the call: %s: %s", l.address, failure.Code, failure.Message)
	}
	return failure
}

// interruption matches both the context's error and its cause.
func interruption(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}
