package cache

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/keel/keel/internal/call"
)

// A flight is one fetch as its callers see it, and is that fetch's context. It has
// the values of the caller who leads it, and lasts as long as anyone is aboard.
//
// It has a Done of its own because a context cannot be cancelled with
// DeadlineExceeded, by which a Breaker below tells a hang from a change of mind.
type flight struct {
	context.Context
	setCause context.CancelCauseFunc
	done     chan struct{}

	key      key
	resource *resource
	landings uint64 // as in the leader's sighting

	released chan struct{} // closed once outcome is set
	outcome  outcome

	mu       sync.Mutex
	aboard   int
	followed bool      // someone other than the leader came aboard
	deadline time.Time // the latest of those who came aboard; zero if one had none
	err      error
}

// An outcome tells those who waited for a flight what to do. The zero outcome
// has them look again, and perhaps share another.
type outcome struct {
	entry  *entry // answer from this
	alone  bool   // fetch for yourself
	failed bool   // an error or a transient status: a stale entry may stand in
	status int    // of that failure
}

// A role is how a caller wants to take part in a fetch.
type role int

const (
	solo       role = iota // leads a flight that nobody joins
	sharing                // joins a flight if there is one, and otherwise leads it
	refreshing             // leads a flight unless there is one
)

// board returns the flight for what was seen, with ctx's caller aboard. It returns
// nil if there is no need for one: an entry has just landed, or is being refreshed.
func (m *memory) board(ctx context.Context, seen sighting, as role) (f *flight, leads bool) {
	m.lock()
	defer m.mu.Unlock()
	if as == sharing && m.unshared.Contains(seen.key) {
		as = solo
	}
	if as != solo {
		if m.landedSince(seen) {
			return nil, false
		}
		if f = m.flights[seen.key]; f != nil && !m.invalidated(f) {
			if as == refreshing {
				return nil, false
			}
			if f.follow(ctx) {
				return f, false
			}
		}
	}

	f = &flight{
		done: make(chan struct{}), released: make(chan struct{}), aboard: 1,
		key: seen.key, resource: m.resource(seen.key.resource), landings: seen.landings,
	}
	f.Context, f.setCause = context.WithCancelCause(call.Edit(context.WithoutCancel(ctx), func(s *call.Scope) { s.Horizon = f.horizon }))
	f.deadline, _ = ctx.Deadline()
	f.resource.flights++
	if as != solo {
		m.flights[f.key] = f
	}
	return f, true
}

// retire forgets a flight that will store nothing more.
func (m *memory) retire(f *flight) {
	m.lock()
	defer m.mu.Unlock()
	if m.flights[f.key] == f {
		delete(m.flights, f.key)
	}
	f.resource.flights--
	m.forgetIfUnused(f.resource)
}

// release ends the wait of f's followers. Only the first call counts.
func (m *memory) release(f *flight, o outcome) {
	m.lock()
	defer m.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if isClosed(f.released) {
		return
	}
	if f.err != nil && o.entry == nil {
		o = outcome{} // everyone left, which says nothing about the response
	}
	if o.alone && !o.failed && f.followed {
		m.unshared.Add(f.key, struct{}{})
	}
	f.outcome = o
	close(f.released)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// follow takes ctx's caller aboard, unless there is nothing left to wait for.
func (f *flight) follow(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil || isClosed(f.released) {
		return false
	}
	f.aboard++
	f.followed = true
	if !limited || !f.deadline.IsZero() && deadline.After(f.deadline) {
		f.deadline = deadline
	}
	return true
}

// hold keeps the flight going until a matching leave, unless it has ended.
func (f *flight) hold() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.aboard++
	}
	return f.err == nil
}

// leave takes c's caller off. The last to leave ends the flight, in the way that
// its own call ended, and gets true.
func (f *flight) leave(c call.Call) (last bool) {
	err := context.Canceled
	if c.Ended() && !c.Cancelled() {
		err = context.DeadlineExceeded
	}
	cause := cmp.Or(context.Cause(c.Req.Context()), err)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.aboard--; f.aboard > 0 {
		return false
	}
	f.err = err
	f.setCause(cause)
	close(f.done)
	return true
}

// await waits, as a follower, for the outcome.
func (f *flight) await(c call.Call) (outcome, error) {
	defer f.leave(c)
	if _, err := c.Wait(f.released, call.Forever); err != nil {
		return outcome{}, err
	}
	return f.outcome, nil
}

// horizon shows the layers below how long anyone will wait, so that a Retry does
// not plan past it.
func (f *flight) horizon() (time.Time, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.deadline, !f.deadline.IsZero()
}

func (f *flight) Done() <-chan struct{} { return f.done }

func (f *flight) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}
