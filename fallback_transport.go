package keel

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"reflect"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/upload"
)

// Fallback answers in place of a call that failed.
type Fallback struct {
	// When says which outcomes to replace. Nil means Transient, or a refusal by a policy.
	When Predicate

	// Respond is given the failed outcome, and returns what the caller gets. It is
	// required. It may read resp, return it, or build on its body, and need not
	// close it. req has a fresh body if it has GetBody.
	Respond func(req *http.Request, resp *http.Response, err error) (*http.Response, error)

	// Writes also falls back for methods other than GET, HEAD and OPTIONS. It is
	// off by default, so that no failed write looks done.
	Writes bool
}

// Static returns a Fallback.Respond that always gives the same answer.
func Static(status int, contentType, body string) func(*http.Request, *http.Response, error) (*http.Response, error) {
	data := []byte(body)
	return func(req *http.Request, _ *http.Response, _ error) (*http.Response, error) {
		header := http.Header{}
		if contentType != "" {
			header.Set("Content-Type", contentType)
		}
		return replay.Respond(req, status, header, data), nil
	}
}

// String returns the effective settings.
func (f *Fallback) String() string { return settings.Describe("Fallback", f) }

// Wrap implements Policy.
func (f *Fallback) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Fallback", next)
	check.That(f.Respond != nil, "Respond", "is required")
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &fallbackTransport{call.Over(next), *f, NewReporter(next, "fallback", "")}, nil
}

type fallbackTransport struct {
	call.Layer
	settings Fallback
	events   Reporter
}

func (t *fallbackTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *fallbackTransport) Serve(c call.Call) (*http.Response, error) {
	allowed := t.settings.Writes || replay.Reads(c.Req)
	inner, sent := c, replay.Attempt{}
	if allowed && replay.Rewindable(c.Req) {
		inner.Req, sent = replay.Start(c.Req, true)
	}
	resp, err := t.Next.Serve(inner)

	when := t.settings.When
	if failed := when.askOrTransient(c, resp, err) || when == nil && err != nil && IsRefusal(err); !failed {
		return resp, err
	}
	if !allowed {
		t.events.reportOutcome(c, resp, err, Event{Kind: FallbackDeclined, Reason: "write"})
		return resp, err
	}
	t.events.reportOutcome(c, resp, err, Event{Kind: FallbackServed, Level: slog.LevelWarn, Reason: reasonOf(resp, err)})
	respond := call.HandlerFunc(func(c call.Call) (*http.Response, error) { return t.respond(c, sent, resp, err) })
	if c.Pending() && !c.Ended() { // a total timeout outside covers the answer too
		return call.Watch(c, nil, respond)
	}
	return respond(c)
}

func (t *fallbackTransport) respond(c call.Call, sent replay.Attempt, failed *http.Response, failure error) (resp *http.Response, err error) {
	ctx, cancel := c.HookContext()
	loan := &loan{req: c.Req.Clone(ctx), cancel: cancel}
	if !replay.Rewindable(c.Req) || sent.Rewind(loan.req) != nil {
		loan.req.Body = spentBody{} // never an empty resend
	}
	if failed != nil {
		loan.body = failed.Body
	}
	defer func() {
		if resp == nil { // an error or a panic
			loan.Release(nil)
		}
	}()

	resp, err = t.settings.Respond(loan.req, failed, failure)
	if resp, err = call.Repair(c.Req, resp, err); err != nil {
		return nil, err
	}
	if attempts := attemptsOf(failed, failure); attempts > 1 {
		spent := retriedBelow(failed, failure)
		amend(resp, func(s *call.Scope) { s.Retries, s.Hedges, s.Spent = attempts-1, 0, spent })
	}
	switch {
	case failed == nil:
	case sameBody(resp.Body, loan.body):
		loan.body = nil // the caller's to close
	case !call.Streams(resp):
		replay.Discard(&http.Response{StatusCode: failed.StatusCode, Body: loan.body})
		loan.body = nil
	}
	loan.UntilCallEnds(ctx, resp, loan, nil)
	return resp, nil
}

func sameBody(a, b io.ReadCloser) bool { return reflect.ValueOf(a).Comparable() && a == b }

// A loan is what Respond was given. Its answer may be built on any of it, so it
// lasts until that answer's body ends, or not at all if that is in memory.
type loan struct {
	call.Lease
	req    *http.Request
	body   io.ReadCloser // of the failed response; may be nil
	cancel context.CancelFunc
}

// Release implements call.Releaser.
func (l *loan) Release(error) {
	defer l.cancel()
	upload.Close(l.req)
	if l.body != nil {
		_ = l.body.Close()
	}
}

// spentBody stands for a request body that cannot be had again.
type spentBody struct{}

func (spentBody) Read([]byte) (int, error) {
	return 0, errors.New("keel: the request body has been used, and cannot be had again")
}
func (spentBody) Close() error { return nil }
