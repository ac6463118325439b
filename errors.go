package keel

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/keel/keel/internal/upload"
)

// What a policy's *Error matches with errors.Is. The first three are refusals:
// the request was not passed on.
var (
	ErrCircuitOpen  = errors.New("circuit open")
	ErrBulkheadFull = errors.New("bulkhead full")
	ErrRateLimited  = errors.New("rate limited")
	ErrTimeout      = errors.New("timeout") // also matches context.DeadlineExceeded
)

// An Error is a call's failure with what a policy knows about it. Its text says
// what happened and which setting governs it, and shows no path, query, header,
// userinfo or body. Errors to which a policy adds nothing are not wrapped.
type Error struct {
	Policy     string        // such as "retry" or "breaker"
	Key        string        // the origin, or what the policy's KeyFunc returned
	Attempts   int           // how many were made, if more than one
	RetryAfter time.Duration // for a refusal, when a call may next get through; 0 if unknown
	Err        error         // one of this package's variables, or the error from below

	detail string
	last   error // what went wrong before Err ended the call
	spent  bool  // a Retry has tried all that it will
}

func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString("keel: " + e.Policy)
	if e.Key != "" {
		b.WriteString(" for " + printable(e.Key))
	}
	if what := textOf(e.Err); what != e.Policy { // not "timeout: timeout"
		b.WriteString(": " + what)
	}
	if e.detail != "" {
		b.WriteString(": " + e.detail)
	}
	if e.RetryAfter > 0 {
		b.WriteString("; try again in " + e.RetryAfter.Round(time.Millisecond).String())
	}
	if e.Attempts > 1 {
		b.WriteString(" (" + strconv.Itoa(e.Attempts) + " attempts)")
	}
	if e.last != nil {
		b.WriteString("; before that: " + textOf(e.last))
	}
	return b.String()
}

func textOf(err error) string {
	if err = withoutURL(err); err == nil {
		return "failed"
	}
	return strings.TrimPrefix(err.Error(), "keel: ")
}

// printable quotes a key that could otherwise break a line of a log.
func printable(key string) string {
	if strings.ContainsFunc(key, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(key)
	}
	return key
}

// Unwrap returns Err and, if the call ended while it waited or retried, the last
// failure before that.
func (e *Error) Unwrap() []error {
	causes := make([]error, 0, 2)
	for _, err := range [...]error{e.Err, e.last} {
		if err != nil {
			causes = append(causes, err)
		}
	}
	return causes
}

// Is makes a timeout match context.DeadlineExceeded.
func (e *Error) Is(target error) bool {
	return target == context.DeadlineExceeded && e.Err == ErrTimeout
}

// Timeout reports whether time ran out, for os.IsTimeout and net.Error.
func (e *Error) Timeout() bool { return isTimeout(e) }

func isTimeout(err error) bool {
	cause := causeOf(err)
	if timeout, ok := errors.AsType[net.Error](cause); ok && timeout.Timeout() {
		return true
	}
	return errors.Is(cause, ErrTimeout) || errors.Is(cause, context.DeadlineExceeded)
}

// Temporary is Timeout. It completes net.Error.
func (e *Error) Temporary() bool { return e.Timeout() }

// RetryableError is false for a refusal, which tells the AWS SDK not to retry it.
func (e *Error) RetryableError() bool { return !IsRefusal(e) }

// IsRefusal reports whether err says that a Breaker, Bulkhead or RateLimit did
// not pass the request on.
func IsRefusal(err error) bool {
	if err == nil {
		return false
	}
	cause := causeOf(err)
	return errors.Is(cause, ErrCircuitOpen) || errors.Is(cause, ErrBulkheadFull) || errors.Is(cause, ErrRateLimited)
}

// errCallersBody stands for a failure of the request body, whatever that wraps.
var errCallersBody = errors.New("the request body failed")

// causeOf returns what ended the call, without the failures that came before.
func causeOf(err error) error {
	for e := ownError(err); e != nil; e = ownError(err) {
		err = e.Err
	}
	if _, ok := errors.AsType[*upload.Error](err); ok {
		return errCallersBody
	}
	return err
}

// ownError returns the outermost *Error about this call, or nil. One from the
// request body, which may be another call's response, is not about this call.
func ownError(err error) *Error {
	if e, ok := err.(*Error); ok { //nolint:errorlint // the usual case, kept quick
		return e
	}
	e, _ := errors.AsType[*Error](err)
	if body, ok := errors.AsType[*upload.Error](err); ok && e != nil && e == ownError(body.Err) {
		return nil
	}
	return e
}

// afterAttempts returns err with the count of attempts and the failure before
// it, which may be nil.
func afterAttempts(err error, policy, key string, attempts int, last error) *Error {
	annotated := Error{Policy: policy, Key: key, Err: err}
	if e, ok := err.(*Error); ok { //nolint:errorlint // only our outermost wrapper can be amended
		annotated = *e
	}
	annotated.Attempts = max(annotated.Attempts, attempts)
	if annotated.last == nil {
		annotated.last = last
	} else if last != nil {
		annotated.last = afterAttempts(annotated.last, policy, key, 0, last)
	}
	return &annotated
}

// attemptsOf returns how many attempts led to an outcome, as far as it shows.
func attemptsOf(resp *http.Response, err error) int {
	if resp != nil {
		return Attempt(resp.Request)
	}
	if e := ownError(err); e != nil {
		return max(1, e.Attempts)
	}
	return 1
}
