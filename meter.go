package keel

import (
	"log/slog"
	"net/http"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
)

// A meter reports each outcome that passes it. A chain has one at its top, for
// calls, and one at its bottom, for attempts.
type meter struct {
	call.Layer
	events Reporter
	kind   Kind
	story  bool // also tell the call's own observer; false in a nested chain, so that it hears once
}

func newMeter(next http.RoundTripper, kind Kind, a audience, story bool) *meter {
	return &meter{call.Over(next), Reporter{audience: a, policy: "chain"}, kind, story}
}

func (m *meter) RoundTrip(req *http.Request) (*http.Response, error) { return m.Serve(call.Begin(req)) }

func (m *meter) Serve(c call.Call) (*http.Response, error) {
	if !m.events.hears(c) {
		return m.Next.Serve(c)
	}
	return m.measure(c)
}

func (m *meter) measure(c call.Call) (*http.Response, error) {
	start := mono.Now()
	resp, err := m.Next.Serve(c)

	e := Event{
		Kind: m.kind, Level: slog.LevelDebug, Duration: mono.Now().Sub(start),
		Attempt: max(c.Scope.Attempt(), attemptsOf(resp, err)), Status: statusOf(resp), Err: err,
	}
	if err != nil {
		if e.Reason = reasonOf(nil, err); c.Cancelled() {
			e.Reason = "cancelled"
		}
	}
	var story Observer
	if m.story {
		story = contextObserver(c.Req.Context())
	}
	call.Guard(resp, func() { m.events.tell(c.Req.Context(), c.Req, m.events.observer, story, &e) })
	return resp, err
}
