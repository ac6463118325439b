// Package circuit is the circuits of a breaker.
//
// While it is closed, a circuit counts outcomes itself: gobreaker would forget
// calls slower than its window, and takes a lock and an allocation to admit each
// call. From the moment that it opens, gobreaker runs the recovery.
package circuit

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/mono"
)

// A State mirrors keel.State.
type State int

// The states of a circuit.
const (
	Closed State = iota
	Open
	HalfOpen
	Isolated
)

// An Outcome is what a call says about its server.
type Outcome int

// The outcomes of a call.
const (
	Neutral Outcome = iota
	Success
	Failure
)

// Rules are a breaker's settings. A rule that is zero is off.
type Rules struct {
	Consecutive      int
	Ratio            float64
	MinCalls, Probes int
	Window, BreakFor time.Duration
	Hold             time.Duration
}

// A Circuit is safe for concurrent use. The zero Circuit is closed.
type Circuit struct {
	// gate is even while the circuit is closed, and changes each time that it
	// closes, so that the outcome of a call from before the outage is ignored.
	gate atomic.Uint32
	news atomic.Bool // changes is not empty

	mu         sync.Mutex
	state      State
	counts     counts
	recovery   *recovery // nil unless Open or HalfOpen
	changes    []Change
	announcing bool

	standing standing
}

// A Ticket is one call's permission to pass.
type Ticket struct {
	gate  uint32
	probe *probe
}

// Probe reports whether the call tests a half-open circuit.
func (t Ticket) Probe() bool { return t.probe != nil }

// A Refusal says why a call may not pass, and what it may wait for.
type Refusal struct {
	State      State
	Cause      string          // what opened the circuit
	RetryAfter time.Duration   // until the next probe
	Hold       time.Duration   // for how much longer calls may wait
	Changed    <-chan struct{} // closed when it is worth asking again; nil if Hold is zero
}

// A Change is a transition.
type Change struct {
	From, To State
	Reason   string
}

// Pass returns a Ticket if the circuit is closed. It takes no lock. A Ticket must
// go to Record at most once.
func (c *Circuit) Pass() (Ticket, bool) {
	gate := c.gate.Load()
	return Ticket{gate: gate}, gate%2 == 0
}

// Admit is Pass for a circuit in any state. If it gives no Ticket, it fills in why.
func (c *Circuit) Admit(r *Rules, why *Refusal) (Ticket, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.state {
	case Closed:
		return c.Pass()
	case Isolated:
		*why = Refusal{State: Isolated}
		return Ticket{}, false
	}
	now := mono.Now()
	if c.state != Open || now >= c.recovery.reopens {
		p := c.recovery.admit(r, now)
		if c.follow(); p != nil {
			return Ticket{probe: p}, true
		}
	}
	*why = c.recovery.refusal(r, c.state, now)
	return Ticket{}, false
}

// Record counts a call's outcome. For a Failure, what describes it.
func (c *Circuit) Record(r *Rules, t Ticket, outcome Outcome, what string) {
	if outcome == Neutral && t.probe == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case t.probe != nil:
		if t.probe.of == c.recovery {
			c.recovery.record(r, t.probe, outcome)
			c.follow()
		}
	case t.gate != c.gate.Load():
	case outcome == Success:
		c.counts.succeed(r)
	default:
		if reason, cause := c.counts.fail(r); reason != "" {
			c.open(r, reason, cause+", the last with "+what)
		}
	}
}

func (c *Circuit) open(r *Rules, reason, cause string) {
	c.recovery = newRecovery(r, cause)
	c.become(Open, reason)
}

// follow takes on the state that the recovery has reached. mu is held.
func (c *Circuit) follow() {
	switch state := c.recovery.state(); state {
	case HalfOpen:
		c.become(state, "break_over")
	case Open:
		c.become(state, "probe_failed")
	default:
		c.become(Closed, "probe_succeeded")
	}
}

// become records a transition, if it is one. mu is held.
func (c *Circuit) become(to State, reason string) {
	if to == Closed || to == Isolated {
		c.recovery.wake()
		c.recovery, c.counts = nil, counts{}
	}
	if to == c.state {
		return
	}
	if to == Closed || c.state == Closed {
		c.gate.Add(1)
	}
	c.changes = append(c.changes, Change{c.state, to, reason})
	c.news.Store(true)
	c.state = to
}

// State returns the state, which the passing of time alone can change.
func (c *Circuit) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recovery != nil {
		c.follow()
	}
	return c.state
}

// isolate opens the circuit until reset.
func (c *Circuit) isolate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.become(Isolated, "isolate")
}

// reset closes the circuit and forgets its counts.
func (c *Circuit) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.become(Closed, "reset")
}

// Troubled reports whether the circuit is other than closed.
func (c *Circuit) Troubled() bool { return c.gate.Load()%2 == 1 }

// HasNews reports whether there are changes to Announce.
func (c *Circuit) HasNews() bool { return c.news.Load() }

// Announce passes each change to tell, in order and outside the lock. If another
// goroutine is at it already, or tell itself causes a change, that one carries on.
func (c *Circuit) Announce(tell func(Change)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.announcing {
		return
	}
	c.announcing = true
	defer func() { c.announcing = false }()
	for len(c.changes) > 0 {
		change := c.changes[0]
		c.changes = c.changes[1:]
		c.unlocked(func() { tell(change) })
	}
	c.changes = nil
	c.news.Store(false)
}

func (c *Circuit) unlocked(run func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	run()
}
