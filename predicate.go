package keel

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/table"
)

// A Predicate judges an outcome: a response or an error, never both. It must
// leave the body unread, or use Peek. It is never asked about a call that its
// caller cancelled.
type Predicate func(*http.Request, *http.Response, error) bool

// ask puts an outcome to a user's predicate, unless the caller has cancelled.
func (p Predicate) ask(c call.Call, resp *http.Response, err error) (holds bool) {
	if !c.Cancelled() {
		call.Guard(resp, func() { holds = p(c.HookRequest(), resp, err) })
	}
	return holds
}

// askOrTransient is ask, with Transient for a nil p.
func (p Predicate) askOrTransient(c call.Call, resp *http.Response, err error) bool {
	switch {
	case p != nil:
		return p.ask(c, resp, err)
	case err == nil:
		return transientStatus(resp.StatusCode)
	default:
		return !c.Ended() && Transient(nil, nil, err)
	}
}

// Transient reports whether an outcome is a failure that may pass: 408, 429, a
// 5xx other than 501 and 505, a network error, an HTTP/2 reset, or a Timeout.
//
// Bad certificates, unknown hosts, malformed requests, a failing request body,
// a policy's refusal, and any error once req's context has ended are not.
func Transient(req *http.Request, resp *http.Response, err error) bool {
	if err == nil {
		return resp != nil && transientStatus(resp.StatusCode)
	}
	if req != nil && (call.Call{Req: req}).Ended() {
		return false
	}
	cause := causeOf(err)
	return errors.Is(cause, ErrTimeout) || neterr.Transient(cause)
}

func transientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= 500 && status <= 599
}

// OnStatus returns a Predicate that is true for a response with one of codes.
func OnStatus(codes ...int) Predicate {
	codes = slices.Clone(codes)
	return func(_ *http.Request, resp *http.Response, _ error) bool {
		return resp != nil && slices.Contains(codes, resp.StatusCode)
	}
}

// OnError returns a Predicate that is true for an error that matches one of
// targets, by errors.Is. With no targets it is true for any error.
func OnError(targets ...error) Predicate {
	targets = slices.Clone(targets)
	return func(_ *http.Request, _ *http.Response, err error) bool {
		return err != nil && (len(targets) == 0 ||
			slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) }))
	}
}

// reasonOf names a failure for Event.Reason.
func reasonOf(resp *http.Response, err error) string {
	switch {
	case err == nil:
		return "status_" + strconv.Itoa(resp.StatusCode)
	case IsRefusal(err):
		return "refused"
	case isTimeout(err):
		return "timeout"
	case neterr.Transient(causeOf(err)):
		return "network"
	}
	return "error"
}

// wordsFor is reasonOf for an error's text.
func wordsFor(resp *http.Response, err error) string {
	switch reason := reasonOf(resp, err); {
	case err == nil:
		return "a " + strconv.Itoa(resp.StatusCode)
	case reason == "timeout":
		return "a timeout"
	case reason == "network":
		return "a network error"
	}
	return "an error"
}

// Peek returns up to the first n bytes of resp's body, and leaves the body to be
// read from its start. It blocks until it has them or the body ends. An error
// that it meets is kept for the reader.
func Peek(resp *http.Response, n int) []byte {
	if resp == nil || resp.Body == nil || resp.Body == http.NoBody || n <= 0 ||
		resp.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	head, err := io.ReadAll(io.LimitReader(resp.Body, int64(n)))
	if err == nil && len(head) == n {
		resp.Body = call.Unread(resp.Body, head)
	} else {
		_ = resp.Body.Close()
		resp.Body = replay.EndedBody(head, cmp.Or(err, io.EOF))
	}
	return bytes.Clone(head)
}

// A KeyFunc says which calls share state. Its result shows in errors, events and
// Status, so it should hold no secret. Where it is nil, the key is the origin,
// written as "https://api.example.com:443".
type KeyFunc func(*http.Request) string

func (f KeyFunc) of(req *http.Request) table.Key {
	if f == nil {
		return table.Origin(req.URL)
	}
	return table.Named(f(req))
}
