package keel

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/circuit"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
)

// Breaker stops calls to a host that keeps failing, with an error that matches
// ErrCircuitOpen, and lets a probe through now and then to see if it is back.
// A call's outcome covers its response body.
type Breaker struct {
	// Name tells this policy from others in events and across registry updates.
	Name string

	// A circuit opens after ConsecutiveFailures in a row, or when more than
	// FailureRatio of at least MinCalls in the last Window have failed. With
	// neither rule set, both apply, as 20 and 0.5. Setting one turns the other off.
	ConsecutiveFailures int
	FailureRatio        float64
	MinCalls            int           // zero means 50
	Window              time.Duration // zero means 30s

	// BreakFor is how long a circuit stays open before it is probed, and how long
	// a probe that is still out blocks the next. Zero means 1s.
	BreakFor time.Duration

	// Probes is how many calls a half-open circuit lets through. All must succeed
	// for it to close. Zero means 1.
	Probes int

	// SlowCall makes a failure of a response whose headers take longer. Zero means off.
	SlowCall time.Duration

	// Hold is how long after a circuit trips its calls wait for it to close, and
	// so ride out a restart, before they are refused. Zero means off.
	Hold time.Duration

	// When says what counts as a failure; it is also asked about an error in
	// reading the body. Nil means anything Transient but a 429, a body that is cut
	// or stalls, and a caller's deadline that passes after the server has had a
	// second. Other errors and 429s count neither way.
	When Predicate

	// Key says which calls share a circuit. Nil means the origin.
	Key KeyFunc

	// OnChange hears each circuit's transitions, in order and outside all locks.
	OnChange func(key string, from, to State)

	// Store shares outages and orders with the Breakers of the same Name in other
	// processes. A circuit opens once two others have, and Isolate and Reset reach
	// all. No call waits for it. Nil shares nothing.
	Store BreakerStore

	circuits state.Cell[circuits]
	built    atomic.Pointer[breakerTransport] // the latest; announces what an operator does
}

func (b *Breaker) effective() *Breaker {
	defaults := &Breaker{BreakFor: time.Second, Probes: 1}
	if b.ConsecutiveFailures == 0 && b.FailureRatio == 0 {
		defaults.ConsecutiveFailures, defaults.FailureRatio = 20, 0.5
	}
	if defaults.FailureRatio != 0 || b.FailureRatio != 0 {
		defaults.MinCalls, defaults.Window = 50, 30*time.Second
	}
	return settings.Copy(defaults, b)
}

// String returns the effective settings.
func (b *Breaker) String() string { return settings.Describe("Breaker", b.effective()) }

// Wrap implements Policy.
func (b *Breaker) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Breaker", next)
	check.Count("ConsecutiveFailures", b.ConsecutiveFailures)
	check.Share("FailureRatio", b.FailureRatio)
	check.Count("MinCalls", b.MinCalls)
	check.Duration("Window", b.Window)
	check.Duration("BreakFor", b.BreakFor)
	check.Count("Probes", b.Probes)
	check.Duration("SlowCall", b.SlowCall)
	check.Duration("Hold", b.Hold)
	check.That(b.Store == nil || !settings.IsNil(b.Store), "Store", "holds a nil pointer")
	if err := check.Err(); err != nil {
		return nil, err
	}
	t := b.transport(next)
	b.built.Store(t)
	return t, nil
}

func (b *Breaker) transport(next http.RoundTripper) *breakerTransport {
	e := b.effective()
	return &breakerTransport{
		Layer:    call.Over(next),
		settings: e,
		rules: circuit.Rules{
			Consecutive: e.ConsecutiveFailures, Ratio: e.FailureRatio, MinCalls: e.MinCalls,
			Probes: e.Probes, Window: e.Window, BreakFor: e.BreakFor, Hold: e.Hold,
		},
		shared:   !settings.IsNil(e.Store),
		circuits: &b.circuits,
		events:   NewReporter(next, "breaker", b.Name),
	}
}

type breakerTransport struct {
	call.Layer
	settings *Breaker
	rules    circuit.Rules
	shared   bool // there is a Store
	circuits *state.Cell[circuits]
	events   Reporter
}

func (t *breakerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *breakerTransport) Serve(c call.Call) (*http.Response, error) {
	all := t.circuits.Get()
	t.stayInTouch(all)
	entry := all.Enter(&t.rules, t.settings.Key.of(c.Req), t.shared)
	defer entry.Unpin()
	ticket, closed := entry.Value.Pass()
	if !closed {
		var err error
		if ticket, err = t.admit(c, entry); err != nil {
			return nil, err
		}
	}

	p := &passage{breaker: t, call: c, entry: entry, ticket: ticket}
	judged := false
	defer func() {
		if !judged { // a panic: free the probe's place
			p.record(circuit.Neutral, "")
		}
	}()
	t.announce(c.Req, entry)
	if t.settings.SlowCall > 0 || c.HasDeadline() {
		p.began = mono.Now()
	}

	resp, err := t.Next.Serve(c)
	outcome, what := p.judge(resp, err)
	judged = true
	if outcome == circuit.Success && !ticket.Probe() {
		p.UntilBodyEnds(resp, p)
	} else {
		call.Guard(resp, func() { p.record(outcome, what) })
	}
	return resp, err
}
