// Package replay decides whether a request may be sent again, makes the next
// attempt's request, and disposes of the last attempt's response.
package replay

import (
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/keel/keel/internal/upload"
)

// Rewindable reports whether req's body, if any, can be had again.
func Rewindable(req *http.Request) bool { return !upload.Present(req) || req.GetBody != nil }

// Reads reports whether req's method only reads.
func Reads(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions:
		return true
	}
	return false
}

// Idempotent reports whether req does no more harm twice than once, by its
// method or its key. A key with a nil value counts, as in net/http.
func Idempotent(req *http.Request) bool {
	if Reads(req) {
		return true
	}
	switch req.Method {
	case http.MethodPut, http.MethodDelete, http.MethodTrace:
		return true
	}
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		// An empty value is a key that the caller failed to set: no server can match it.
		if values, ok := req.Header[name]; ok && (len(values) == 0 || values[0] != "") {
			return true
		}
	}
	return false
}

// Upgrades reports whether req asks to take over its connection.
func Upgrades(req *http.Request) bool {
	return len(req.Header["Upgrade"]) > 0 || req.Method == http.MethodConnect
}

// An Attempt knows what became of one sending of a request.
type Attempt struct {
	body  *upload.Body
	trace *trace // nil if the request is idempotent
}

// A trace proves that a request never left: the transport asked for a connection
// and never got one. An error alone cannot, since it describes only net/http's
// last try.
type trace struct {
	hooks            httptrace.ClientTrace
	req              http.Request
	asked, connected atomic.Bool
}

func (t *trace) getConn(string)                { t.asked.Store(true) }
func (t *trace) gotConn(httptrace.GotConnInfo) { t.connected.Store(true) }

// Start returns the request to send for an attempt at req, which is Rewindable.
// An idempotent request with no body is returned as it is.
func Start(req *http.Request, idempotent bool) (*http.Request, Attempt) {
	var a Attempt
	req, a.body = upload.Follow(req)
	if idempotent {
		return req, a
	}
	t := new(trace)
	t.hooks.GetConn, t.hooks.GotConn = t.getConn, t.gotConn
	t.req = *req.WithContext(httptrace.WithClientTrace(req.Context(), &t.hooks))
	a.trace = t
	return &t.req, a
}

// Repeatable reports whether sending the request again can repeat no side
// effect. resp is nil if the attempt failed, and refused is whether a policy
// below turned it down.
func (a Attempt) Repeatable(resp *http.Response, refused bool) bool {
	switch {
	case a.trace == nil:
		return true
	case resp != nil:
		return TurnedAway(resp)
	default:
		return !a.trace.connected.Load() && (refused || a.trace.asked.Load())
	}
}

// TurnedAway reports whether resp says that its request was not processed.
func TurnedAway(resp *http.Response) bool {
	// After a redirect that a Doer followed, resp answers some other request.
	redirected := resp.Request != nil && resp.Request.Response != nil && Reads(resp.Request)
	return !redirected && (resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusTooManyRequests)
}

var errNoBody = errors.New("GetBody returned a nil body")

// Rewind ends the attempt's reading of the body, and gives next a fresh one.
// next is the caller's own copy of the request that it gave to Start.
func (a Attempt) Rewind(next *http.Request) error {
	if !upload.Present(next) {
		return nil
	}
	a.body.Retire()
	body, err := next.GetBody()
	if err == nil && body == nil {
		err = errNoBody
	}
	if err != nil {
		return &upload.Error{Err: err}
	}
	next.Body = body
	return nil
}
