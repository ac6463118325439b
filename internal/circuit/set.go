package circuit

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/table"
)

// An Entry is one key's circuit.
type Entry = table.Entry[Circuit]

// A Set is a breaker's circuits, with what operators have ordered and what the
// rest of a fleet has seen. The zero Set is empty.
type Set struct {
	table.Table[Circuit]
	governed atomic.Bool // there has been an order or news

	mu      sync.Mutex
	book    book
	outages map[string]Outage
	ballots map[*Entry]ballot
}

// A standing is how far a circuit has gone along with its Set, whose lock guards it.
type standing struct {
	enrolled atomic.Bool
	id       string
	obeyed   *order
	since    mono.Instant // a reset from before this is no news
	pinned   bool
	outage   time.Time // when the outage that it knows of began
}

// Enter returns key's circuit, pinned. shared says that the breaker is in a fleet.
func (s *Set) Enter(r *Rules, key table.Key, shared bool) *Entry {
	e := s.Pin(key)
	if (shared || s.governed.Load()) && !e.Value.standing.enrolled.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !e.Value.standing.enrolled.Load() {
			e.Value.standing.since = mono.Now()
			s.align(r, e)
		}
	}
	return e
}

// Command isolates or resets the circuits for keys, or all, and returns them.
func (s *Set) Command(r *Rules, keys []table.Key, isolate, shared bool) (entries []*Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.governed.Store(true)
	if len(keys) == 0 {
		s.book.give(all, isolate)
		return s.alignAll(r)
	}
	for _, key := range keys {
		id, needless := table.FleetID(key.String()), !isolate && !s.book.allIsolated()
		s.book.give(id, isolate)
		if !needless || s.Find(key) != nil {
			e := s.Pin(key)
			s.align(r, e)
			e.Unpin()
			entries = append(entries, e)
		}
		if needless && !shared { // there is nobody to tell
			delete(s.book.orders, id)
		}
	}
	return entries
}

func (s *Set) alignAll(r *Rules) []*Entry {
	entries := s.Entries()
	for _, e := range entries {
		s.align(r, e)
	}
	return entries
}

// align brings a circuit into line with the orders and outages. mu is held.
func (s *Set) align(r *Rules, e *Entry) {
	c, st := &e.Value, &e.Value.standing
	if st.id == "" {
		st.id = table.FleetID(e.Name)
	}
	s.obey(e)

	// Each outage is followed once: a circuit whose own probe succeeds knows better.
	outage, down := s.outages[st.id]
	switch down = down && mono.Now() < outage.Ends; {
	case down && !outage.Began.Equal(st.outage):
		st.outage = outage.Began
		c.borrowOutage(r)
	case !down && !st.outage.IsZero():
		st.outage = time.Time{}
		c.endOutage(r)
	}
	st.enrolled.Store(true)
}

func (s *Set) obey(e *Entry) {
	c, st := &e.Value, &e.Value.standing
	o := s.book.governing(st.id)
	if o == st.obeyed {
		return
	}
	switch {
	case o != nil && o.Isolate:
		c.isolate()
	case o != nil && o.given >= st.since, st.obeyed != nil && st.obeyed.Isolate:
		c.reset()
	}
	if st.obeyed = o; o != nil {
		st.since = max(st.since, o.given)
	}

	// A circuit that was isolated by name stays in the table, and so in sight.
	switch named := o != nil && o.Isolate && o == s.book.orders[st.id]; {
	case named && !st.pinned:
		st.pinned = e.Pin()
	case !named && st.pinned:
		st.pinned = false
		e.Unpin()
	}
}
