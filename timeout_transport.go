package keel

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/later"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/table"
)

// Timeout ends a call that takes too long, with an error that matches ErrTimeout
// and context.DeadlineExceeded. Outside a Retry it limits the whole call; inside,
// each attempt. A limit that is zero is off, and at least one must be set.
//
// On expiry the request body is closed. A Read of it that Close cannot interrupt
// holds an HTTP/1.1 call past its limit.
type Timeout struct {
	// Total is the time to the last byte of the response body.
	Total time.Duration

	// Headers is the time to the response headers. It restarts while an upload
	// makes progress.
	Headers time.Duration

	// Idle is how long one Read of the response body may block.
	Idle time.Duration

	// Patient, if longer, stands in for Headers where the request is not safe to
	// send again, and for Idle on a text/event-stream. Cutting those short gains nothing.
	Patient time.Duration
}

// String returns the effective settings.
func (t *Timeout) String() string { return settings.Describe("Timeout", t) }

// Wrap implements Policy.
func (t *Timeout) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Timeout", next)
	check.That(t.Total != 0 || t.Headers != 0 || t.Idle != 0, "", "needs Total, Headers or Idle")
	check.Duration("Total", t.Total)
	check.Duration("Headers", t.Headers)
	check.Duration("Idle", t.Idle)
	check.Duration("Patient", t.Patient)
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &timeoutTransport{Layer: call.Over(next), settings: *t, events: NewReporter(next, "timeout", "")}, nil
}

type timeoutTransport struct {
	call.Layer
	settings Timeout
	batch    later.Batch
	events   Reporter
}

func (t *timeoutTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *timeoutTransport) Serve(c call.Call) (*http.Response, error) {
	if total := t.Allowance(c, call.Total); total > 0 {
		c = c.Within(total, t)
	}
	if t.settings.Headers == 0 && t.settings.Idle == 0 {
		return t.Next.Serve(c)
	}
	if t.settings.Patient > 0 && !c.Above.Idempotent {
		c.Above.Idempotent = replay.Rewindable(c.Req) && replay.Idempotent(c.Req)
	}
	return call.Watch(c, t, t.Next)
}

// Allowance implements call.Timekeeper.
func (t *timeoutTransport) Allowance(c call.Call, limit call.Limit) time.Duration {
	own, override, _ := t.setting(c, limit)
	switch {
	case own == 0 || override < 0:
		return 0
	case override > 0:
		return override
	case limit == call.StreamIdle, limit == call.Headers && !c.Above.Idempotent:
		return max(own, t.settings.Patient)
	}
	return own
}

func (t *timeoutTransport) setting(c call.Call, limit call.Limit) (own, override time.Duration, field string) {
	switch limit {
	case call.Total:
		return t.settings.Total, c.Scope.Override.Total, "Total"
	case call.Headers:
		return t.settings.Headers, c.Scope.Override.Headers, "Headers"
	default:
		return t.settings.Idle, c.Scope.Override.Idle, "Idle"
	}
}

// Batch implements call.Timekeeper. A total that is put off still passes on time.
// The other limits are timed from when the batch runs, at most 1% late.
func (t *timeoutTransport) Batch(c call.Call) *later.Batch {
	under := func(least, own, override time.Duration) bool { return own > 0 && cmp.Or(override, own) < least }
	s, o := &t.settings, &c.Scope.Override
	if under(5*later.Delay, s.Total, o.Total) || under(100*later.Delay, s.Headers, o.Headers) || under(100*later.Delay, s.Idle, o.Idle) {
		return nil
	}
	return &t.batch
}

// Expired implements call.Timekeeper.
func (t *timeoutTransport) Expired(c call.Call, limit call.Limit, below error) error {
	what := "the response body stalled for"
	switch limit {
	case call.Total:
		what = "the call did not finish within"
	case call.Headers:
		what = "no response headers within"
	}
	allowance := t.Allowance(c, limit)
	own, override, field := t.setting(c, limit)
	governing := "Timeout." + field
	if override > 0 {
		governing = "Override." + field
	} else if allowance != own {
		governing = "Timeout.Patient"
	}

	err := &Error{
		Policy: "timeout", Key: table.Origin(c.Req.URL).String(), Err: ErrTimeout,
		detail: fmt.Sprintf("%s %v (%s)", what, allowance, governing),
	}
	if inner := ownError(below); inner != nil {
		err.Attempts, err.last, err.spent = inner.Attempts, inner.last, inner.spent
	}
	t.events.reportOutcome(c, nil, err, Event{Kind: TimedOut, Level: slog.LevelWarn, Reason: strings.ToLower(field), Duration: allowance})
	return err
}
