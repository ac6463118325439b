package keel

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/keel/keel/internal/call"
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
	return &timeoutTransport{call.Over(next), *t, NewReporter(next, "timeout", "")}, nil
}

type timeoutTransport struct {
	call.Layer
	settings Timeout
	events   Reporter
}

func (t *timeoutTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *timeoutTransport) Serve(c call.Call) (*http.Response, error) {
	if total := t.limit(c, call.Total).after; total > 0 {
		c = c.Within(total, t)
	}
	if t.settings.Headers == 0 && t.settings.Idle == 0 {
		return t.Next.Serve(c)
	}
	return call.Watch(c, call.Limits{
		Headers:    t.limit(c, call.Headers).after,
		Idle:       t.limit(c, call.Idle).after,
		StreamIdle: t.limit(c, call.StreamIdle).after,
		Owner:      t,
	}, t.Next)
}

// A timeLimit is a limit as it applies to one call.
type timeLimit struct {
	after   time.Duration // zero if off
	setting string        // that governs it
}

func (t *timeoutTransport) limit(c call.Call, which call.Limit) timeLimit {
	own, override := timeLimit{t.settings.Idle, "Timeout.Idle"}, timeLimit{c.Scope.Override.Idle, "Override.Idle"}
	switch which {
	case call.Total:
		own, override = timeLimit{t.settings.Total, "Timeout.Total"}, timeLimit{c.Scope.Override.Total, "Override.Total"}
	case call.Headers:
		own, override = timeLimit{t.settings.Headers, "Timeout.Headers"}, timeLimit{c.Scope.Override.Headers, "Override.Headers"}
	}

	switch {
	case own.after == 0 || override.after < 0:
		return timeLimit{}
	case override.after > 0:
		return override
	case t.settings.Patient > own.after && (which == call.StreamIdle || which == call.Headers && !safeToResend(c)):
		return timeLimit{t.settings.Patient, "Timeout.Patient"}
	}
	return own
}

func safeToResend(c call.Call) bool {
	return c.Above.Idempotent || replay.Rewindable(c.Req) && replay.Idempotent(c.Req)
}

// Expired implements call.Timekeeper.
func (t *timeoutTransport) Expired(c call.Call, which call.Limit, below error) error {
	limit := t.limit(c, which)
	what := "the response body stalled for"
	switch which {
	case call.Total:
		what = "the call did not finish within"
	case call.Headers:
		what = "no response headers within"
	}

	err := &Error{
		Policy: "timeout", Key: table.Origin(c.Req.URL).String(), Err: ErrTimeout,
		detail: fmt.Sprintf("%s %v (%s)", what, limit.after, limit.setting),
	}
	if inner, ok := errors.AsType[*Error](below); ok {
		err.Attempts, err.last = inner.Attempts, inner.last
	}
	_, field, _ := strings.Cut(limit.setting, ".")
	t.events.reportOutcome(c, nil, err, Event{
		Kind: TimedOut, Level: slog.LevelWarn, Reason: strings.ToLower(field), Duration: limit.after,
	})
	return err
}
