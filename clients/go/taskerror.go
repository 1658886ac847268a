package baton

import (
	"errors"
	"time"

	"example.com/baton.git/clients/go/batonv1"
)

// Retry says whether another attempt could help.
type Retry int

const (
	// RetryDefault allows another attempt, unless the work is at most once.
	RetryDefault Retry = iota
	// RetrySafe also says that nothing was done.
	RetrySafe
	// RetryNever rules another attempt out.
	RetryNever
)

// TaskError is a handler's failure in its own terms. Any other error fails with the code "error".
type TaskError struct {
	// Code is a short name for programs.
	Code string
	// Message is for people, and for the next attempt.
	Message string
	Retry   Retry
	// RetryAfter is for a provider's limit. If it is set, nothing fails: the work is given back, and
	// the agent gets none for that long.
	RetryAfter time.Duration
}

func (e *TaskError) Error() string { return e.Message }

func taskErrorFrom(err error) *TaskError {
	failure := TaskError{Code: "error"}
	denial, isDenial := errors.AsType[*ToolDeniedError](err)
	if own, ok := errors.AsType[*TaskError](err); ok {
		failure = *own
	} else if reason := reasonOf(err); reason == reasonKeyReused || reason == reasonResultDoesNotFit || reason == reasonMayHaveRun ||
		(isDenial && denial.Reason == batonv1.DenialReason_DENIAL_REASON_APPROVAL_USED) {
		failure.Retry = RetryNever
	}
	failure.Message = err.Error()
	return &failure
}

func lasting(code, message string, cause error) *TaskError {
	return &TaskError{Code: code, Message: message + ": " + cause.Error(), Retry: RetryNever}
}

func notTaken(cause error) *TaskError {
	return lasting("result_not_taken", "the result cannot be stored", cause)
}
