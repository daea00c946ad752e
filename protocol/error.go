package protocol

import (
	"errors"
	"fmt"
)

// A Code says why a request was refused or a subscription ended. It is an
// error itself, so that errors.Is(err, CodeForbidden) finds any [Error] that
// carries it. Treat a code that is not listed here as final.
type Code string

// The codes of ERROR and CLOSED frames, and of HTTP errors.
const (
	CodeBadRequest    Code = "bad_request"
	CodeTooLarge      Code = "too_large"
	CodeUnauthorized  Code = "unauthorized"
	CodeForbidden     Code = "forbidden"
	CodeKeyConflict   Code = "key_conflict"
	CodeTooMany       Code = "too_many"
	CodeRateLimited   Code = "rate_limited"
	CodeUnavailable   Code = "unavailable"
	CodeCursorExpired Code = "cursor_expired"
	CodeCursorInvalid Code = "cursor_invalid"
	CodeConflict      Code = "conflict"
	CodeStreamEnded   Code = "stream_ended"
	// CodeConsumerDeleted ends the workers of a consumer that was deleted.
	CodeConsumerDeleted Code = "consumer_deleted"
)

func (c Code) Error() string { return string(c) }

// Errorf returns an [Error] with this code and a formatted message.
func (c Code) Errorf(format string, args ...any) *Error {
	return &Error{Code: c, Message: fmt.Sprintf(format, args...)}
}

// An Error is a refusal. Its message names the cause and the remedy.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Newest is set for [CodeConflict]: the id of the stream's newest event, or 0 if it has none.
	Newest *int64 `json:"newest,omitempty"`
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// AsError returns the [Error] in err. Any other error says nothing that a client
// should see, and becomes [CodeUnavailable].
func AsError(err error) *Error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return CodeUnavailable.Errorf("the request was cut short; send it again")
}

// The WebSocket close codes that a relay uses.
const (
	CloseStopping     = 1001 // the node is stopping: connect to another
	CloseNoHello      = 1008 // the first frame was not a valid HELLO, or came late
	CloseTooLarge     = 1009 // a message was over the limit
	CloseTryAgain     = 1013 // connect again, and resume from the cursor
	CloseSilent       = 4000 // the heartbeat timed out
	CloseUnauthorized = 4001 // the token is missing, invalid or expired
	CloseRevoked      = 4003 // the token's subject was revoked
)

// excerpt quotes a user's text for a message, cut to a readable length.
func excerpt(s string) string {
	const most = 64
	if len(s) > most {
		return fmt.Sprintf("%q...", s[:most])
	}
	return fmt.Sprintf("%q", s)
}
