// Package table keeps a policy's state for each key, within a bound.
package table

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Capacity is the most entries that a Table keeps, pinned ones aside.
const Capacity = 12_000

const (
	sample  = 8  // entries compared for each eviction
	favour  = 32 // how many times longer an entry is kept for each reason to keep it
	evicted = math.MinInt32 / 2
)

// A Table maps keys to values whose zero value is ready for use. Look-ups take
// no lock. The zero Table is empty.
//
// A full Table evicts the entry that has been idle longest, favouring those that
// are used again and again and those whose *T says that it is Troubled. A flood
// of new keys therefore displaces only its own kind.
type Table[T any] struct {
	index  sync.Map                 // Key to *Entry[T]
	recent atomic.Pointer[Entry[T]] // likely the busiest, and found without hashing
	added  atomic.Uint32            // the table's clock: how many entries were ever added

	mu      sync.Mutex
	entries []*Entry[T]
	hand    int
}

// An Entry is one key's state.
type Entry[T any] struct {
	Value T
	Name  string // the key's String

	key        Key
	pins       atomic.Int32 // far below zero once evicted
	born       uint32
	lastUsedAt atomic.Uint32
}

// Empty reports whether no entry was ever added.
func (t *Table[T]) Empty() bool { return t.added.Load() == 0 }

// Find returns key's entry, or nil.
func (t *Table[T]) Find(key Key) *Entry[T] {
	e := t.recent.Load()
	if e == nil || e.key != key || e.pins.Load() < 0 {
		found, ok := t.index.Load(key)
		if !ok {
			return nil
		}
		// Only now and then, so that callers of many hosts do not fight over the word.
		if e = found.(*Entry[T]); rand.Uint32()%64 == 0 {
			t.recent.Store(e)
		}
	}
	if now := t.added.Load(); e.lastUsedAt.Load() != now {
		e.lastUsedAt.Store(now)
	}
	return e
}

// Get returns key's entry, adding it if need be.
func (t *Table[T]) Get(key Key) *Entry[T] {
	if e := t.Find(key); e != nil {
		return e
	}
	return t.add(key)
}

// Pin is Get, and keeps the entry from eviction until Unpin.
func (t *Table[T]) Pin(key Key) *Entry[T] {
	for e := t.Get(key); ; e = t.add(key) {
		if e.Pin() {
			return e
		}
	}
}

// Pin keeps e from eviction until Unpin, and returns false if that is too late.
func (e *Entry[T]) Pin() bool { return e.pins.Add(1) > 0 }

// Unpin undoes one Pin.
func (e *Entry[T]) Unpin() { e.pins.Add(-1) }

// Entries returns the entries as they are now. A nil Table has none.
func (t *Table[T]) Entries() []*Entry[T] {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.entries)
}

func (t *Table[T]) add(key Key) *Entry[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.Find(key); e != nil {
		return e
	}
	for len(t.entries) >= Capacity {
		if !t.evict() {
			break
		}
	}

	key.name = strings.Clone(key.name) // a URL's host is a slice of the whole URL
	e := &Entry[T]{Name: key.String(), key: key, born: t.added.Add(1)}
	e.lastUsedAt.Store(e.born)
	t.entries = append(t.entries, e)
	t.index.Store(key, e)
	return e
}

// evict removes the stalest of the next few entries, and reports whether it could.
func (t *Table[T]) evict() bool {
	victim, stalest := -1, -1.0
	// The search is bounded, so that a table full of calls in flight stays quick.
	for seen, looked := 0, 0; seen < sample && looked < 32*sample; looked++ {
		t.hand = (t.hand + 1) % len(t.entries)
		if e := t.entries[t.hand]; e.pins.Load() == 0 {
			seen++
			if staleness := e.staleness(t.added.Load()); staleness > stalest {
				victim, stalest = t.hand, staleness
			}
		}
	}
	if victim < 0 || !t.entries[victim].pins.CompareAndSwap(0, evicted) {
		return false
	}
	t.index.Delete(t.entries[victim].key)
	last := len(t.entries) - 1
	t.entries[victim], t.entries[last] = t.entries[last], nil
	t.entries = t.entries[:last]
	return true
}

func (e *Entry[T]) staleness(now uint32) float64 {
	lastUsedAt := e.lastUsedAt.Load()
	idle := float64(now - lastUsedAt)
	if lastUsedAt-e.born > Capacity/64 { // not merely the retries of its first call
		idle /= favour
	}
	if value, ok := any(&e.Value).(interface{ Troubled() bool }); ok && value.Troubled() {
		idle /= favour
	}
	return idle
}
