// Package slots is one compartment of a bulkhead: calls in flight, and a first
// come, first served queue for the rest.
package slots

import (
	"container/list"
	"math"
	"sync"

	"github.com/keel/keel/internal/adaptive"
	"github.com/keel/keel/internal/mono"
)

// Rules are a bulkhead's settings.
type Rules struct {
	Limit    int // zero for none
	Queue    int
	Adaptive bool
}

// A Compartment is safe for concurrent use, and its zero value is empty.
type Compartment struct {
	mu       sync.Mutex
	inFlight int
	queue    list.List // of *Waiter
	learned  *adaptive.Limit
}

// A Slot is one call's place. It must be given back with Release.
type Slot struct {
	Load   Load // with this call counted
	ticket adaptive.Ticket
}

// A Load is how full a Compartment is.
type Load struct {
	InFlight, Queued int
	Limit            int // zero for none
}

// A Waiter is a place in the queue.
type Waiter struct {
	Ready chan struct{} // closed once it has a slot
	slot  Slot
	rules *Rules
	place *list.Element // nil once it has a slot
}

// Acquire returns a slot, or else a Waiter if mayQueue and there is room, or
// else neither, with the Load that turned the call away.
func (c *Compartment) Acquire(r *Rules, mayQueue bool) (slot Slot, ok bool, w *Waiter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !r.Adaptive {
		if c.queue.Len() == 0 && c.inFlight < r.Limit {
			return c.take(r, 0), true, nil
		}
	} else if slot, ok := c.acquireAdaptive(r); ok {
		return slot, true, nil
	}

	if mayQueue && c.queue.Len() < r.Queue {
		w = &Waiter{Ready: make(chan struct{}), rules: r}
		w.place = c.queue.PushBack(w)
	}
	return Slot{Load: c.load(r)}, false, w
}

func (c *Compartment) acquireAdaptive(r *Rules) (Slot, bool) {
	if c.learned == nil {
		c.learned = new(adaptive.Limit)
	}
	now := mono.Now()
	c.learned.Advance(now, c.inFlight)
	c.dispatch()
	switch {
	case r.Limit > 0 && c.inFlight >= r.Limit:
		return Slot{}, false
	case c.queue.Len() == 0 && c.hasRoom(r), c.learned.Starved(now):
		return c.take(r, now), true
	}
	c.learned.Turn(now)
	return Slot{}, false
}

// Claim ends a wait. It returns the slot if one was granted, even at the last moment.
func (c *Compartment) Claim(w *Waiter) (Slot, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.place == nil {
		return w.slot, true
	}
	c.queue.Remove(w.place)
	return Slot{Load: c.load(w.rules)}, false
}

// Answered tells an adaptive compartment how a call went, at its headers or error.
func (c *Compartment) Answered(slot *Slot, outcome adaptive.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.learned != nil {
		now := mono.Now()
		c.learned.Finish(slot.ticket, outcome, now, c.inFlight)
		c.learned.Advance(now, c.inFlight)
		c.dispatch()
	}
}

// LimitNews returns the learned limit, and whether it has changed since it was last asked.
func (c *Compartment) LimitNews() (limit int, changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.learned == nil {
		return 0, false
	}
	return c.learned.News()
}

// Release gives a slot back, and returns the Load that is left.
func (c *Compartment) Release(r *Rules) Load {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight--
	c.dispatch()
	return c.load(r)
}

// Apply puts those who wait under new rules.
func (c *Compartment) Apply(r *Rules) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for e := c.queue.Front(); e != nil; e = e.Next() {
		e.Value.(*Waiter).rules = r
	}
	c.dispatch()
}

// Load returns how full the compartment is.
func (c *Compartment) Load(r *Rules) Load {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.load(r)
}

func (c *Compartment) load(r *Rules) Load { return Load{c.inFlight, c.queue.Len(), c.limit(r)} }

func (c *Compartment) limit(r *Rules) int {
	if r.Adaptive && c.learned != nil {
		if learned := c.learned.Cap(); learned > 0 && (r.Limit == 0 || learned < r.Limit) {
			return learned
		}
	}
	return r.Limit
}

func (c *Compartment) hasRoom(r *Rules) bool {
	limit := c.limit(r)
	if limit == 0 {
		limit = math.MaxInt
	}
	return c.inFlight < limit
}

func (c *Compartment) take(r *Rules, now mono.Instant) (slot Slot) {
	c.inFlight++
	slot.Load = c.load(r)
	if r.Adaptive && c.learned != nil {
		slot.ticket = c.learned.Start(now, c.inFlight)
	}
	return slot
}

// dispatch hands free slots to the head of the queue.
func (c *Compartment) dispatch() {
	for c.queue.Len() > 0 {
		w := c.queue.Front().Value.(*Waiter)
		if !c.hasRoom(w.rules) {
			return
		}
		c.queue.Remove(w.place)
		w.place, w.slot = nil, c.take(w.rules, mono.Now())
		close(w.Ready)
	}
}
