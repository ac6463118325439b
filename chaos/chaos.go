// Package chaos injects faults into HTTP calls, to show what a chain absorbs
// before a real outage does. Put it innermost, where real faults come from.
package chaos

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync/atomic"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
)

// Injected is the kind of event that reports each fault as it takes effect. Its
// Reason is "status", "error", "refuse", "reset", "latency", "cut", "stall" or "func".
const Injected keel.Kind = "fault_injected"

// A Policy makes a share of requests fail. The zero Policy injects nothing.
type Policy struct {
	// Name tells this policy from others in events.
	Name string

	// Rate is the share of requests that get the Fault, from 0 to 1.
	Rate float64

	// Fault is what happens to them. Zero means Status(503).
	Fault Fault

	// Seed fixes which requests, by their order of arrival, get which fault. Zero
	// means a different choice on each run.
	Seed uint64

	// Enabled says whether a request is open to faults; see Switch. Those that it
	// spares do not advance the seeded sequence. Nil means all.
	Enabled func(*http.Request) bool

	// Off keeps the settings, and has them checked, but injects nothing.
	Off bool

	draws state.Cell[atomic.Uint64]
}

func (p *Policy) effective() *Policy {
	return settings.Copy(&Policy{Fault: Status(http.StatusServiceUnavailable)}, p)
}

// String returns the effective settings.
func (p *Policy) String() string { return settings.Describe("chaos.Policy", p.effective()) }

// Wrap implements keel.Policy.
func (p *Policy) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	frozen := p.effective()
	check := settings.For("chaos.Policy", next)
	check.Share("Rate", frozen.Rate)
	frozen.Fault.check(check)
	if err := check.Err(); err != nil {
		return nil, err
	}
	frozen.Seed = cmp.Or(frozen.Seed, rand.Uint64())
	return &transport{
		Layer:  call.Over(next),
		policy: frozen,
		draws:  &p.draws,
		events: keel.NewReporter(next, "chaos", p.Name),
	}, nil
}

type transport struct {
	call.Layer
	policy *Policy
	draws  *state.Cell[atomic.Uint64]
	events keel.Reporter
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	p := t.policy
	if p.Off || p.Rate == 0 || p.Enabled != nil && !p.Enabled(req) || call.Begin(req).Ended() {
		return t.Send(req)
	}
	// Each request has dice of its own, so its fate depends on its number alone.
	dice := rand.New(rand.NewPCG(p.Seed, t.draws.Get().Add(1)))
	if dice.Float64() >= p.Rate {
		return t.Send(req)
	}
	fault := p.Fault.choose(dice)
	return fault.inject(injection{t, req, fault.reason})
}

// An injection is one fault about to befall one request.
type injection struct {
	*transport
	req    *http.Request
	reason string
}

func (in injection) report(e keel.Event) {
	e.Kind, e.Reason, e.Level = Injected, in.reason, slog.LevelInfo
	in.events.Report(in.req, e)
}

// A Switch turns faults on and off in a running program: give its Enabled method
// to any number of policies. The zero Switch is off. It is safe for concurrent use.
type Switch struct{ on atomic.Bool }

// On lets faults be injected.
func (s *Switch) On() { s.on.Store(true) }

// Off spares further requests. Faults that are under way run their course.
func (s *Switch) Off() { s.on.Store(false) }

// Enabled reports whether s is on. It fits Policy.Enabled.
func (s *Switch) Enabled(*http.Request) bool { return s.on.Load() }
