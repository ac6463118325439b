package cache

import (
	"container/list"
	"math"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// memory is a Policy's state: its entries and its fetches in progress. The zero
// value is ready for use, and no goroutine serves it.
type memory struct {
	mu        sync.Mutex
	slots     *simplelru.LRU[key, *slot]
	size      int64 // the footprint of all slots
	resources map[digest]*resource
	flights   map[key]*flight // the latest for each key that others may know of
	unshared  *set[key]       // callers waited in vain for these, so the next need not
	landings  uint64          // counts the entries that flights have stored

	recording atomic.Int64 // bytes held for bodies that are still arriving
	arrears   arrears
}

// A resource is all that is held for one URL. Invalidation takes it out of the
// table, which is how its flights learn that their responses come too late.
type resource struct {
	id      digest
	slots   list.List
	flights int
}

type slot struct {
	key     key
	entry   *entry
	size    int64
	landing uint64 // memory.landings when a flight stored it; 0 for a copy from the Store
	owner   *resource
	place   *list.Element
}

// A set remembers its most recent members.
type set[K comparable] = lru.Cache[K, struct{}]

func newSet[K comparable]() *set[K] {
	s, _ := lru.New[K, struct{}](1024) // fails only for a size below 1
	return s
}

func (m *memory) lock() {
	m.mu.Lock()
	if m.slots == nil {
		m.slots, _ = simplelru.NewLRU(math.MaxInt, m.evicted) // the bound is in bytes: see shrink
		m.resources, m.flights, m.unshared = map[digest]*resource{}, map[key]*flight{}, newSet[key]()
	}
}

// A sighting is what a lookup found.
type sighting struct {
	key      key
	entry    *entry // nil for none
	landings uint64 // tells which entries have been stored since
	offline  bool   // the Store failed, and this call must not wait for it again
}

func (m *memory) get(k key) sighting {
	m.lock()
	defer m.mu.Unlock()
	seen := sighting{key: k, landings: m.landings}
	if s, ok := m.slots.Get(k); ok {
		seen.entry = s.entry
	}
	return seen
}

// replace puts e, or nothing if it is nil, in the place of what was seen, unless
// a flight has stored something newer. It reports whether it did.
func (m *memory) replace(seen sighting, e *entry, maxBytes int64) bool {
	m.lock()
	defer m.mu.Unlock()
	if m.landedSince(seen) {
		return false
	}
	var landing uint64
	if old, ok := m.slots.Peek(seen.key); ok {
		landing = old.landing
		m.slots.Remove(seen.key)
	}
	if e != nil {
		m.put(seen.key, e, landing, maxBytes)
	}
	return true
}

// wants reports whether f's entry e is still news.
func (m *memory) wants(f *flight, e *entry) bool {
	m.lock()
	defer m.mu.Unlock()
	return m.current(f, e)
}

// land stores e, which f fetched, and reports whether it was still news.
func (m *memory) land(f *flight, e *entry, maxBytes int64) bool {
	m.lock()
	defer m.mu.Unlock()
	if !m.current(f, e) {
		return false
	}
	m.landings++
	m.slots.Remove(f.key)
	m.unshared.Remove(f.key)
	m.put(f.key, e, m.landings, maxBytes)
	return true
}

// drop forgets every entry for each of ids.
func (m *memory) drop(ids []digest) {
	m.lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if r := m.resources[id]; r != nil {
			for r.slots.Len() > 0 {
				m.slots.Remove(r.slots.Front().Value.(*slot).key)
			}
			delete(m.resources, id)
		}
	}
}

func (m *memory) resize(maxBytes int64) {
	m.lock()
	defer m.mu.Unlock()
	m.shrink(maxBytes)
}

// The methods below need mu.

func (m *memory) landedSince(seen sighting) bool {
	s, ok := m.slots.Peek(seen.key)
	return ok && s.landing > seen.landings
}

func (m *memory) invalidated(f *flight) bool { return m.resources[f.key.resource] != f.resource }

func (m *memory) current(f *flight, e *entry) bool {
	s, ok := m.slots.Peek(f.key)
	overtaken := ok && s.landing > f.landings && s.entry.requested.After(e.requested)
	return !overtaken && !m.invalidated(f)
}

func (m *memory) put(k key, e *entry, landing uint64, maxBytes int64) {
	s := &slot{key: k, entry: e, size: e.footprint(), landing: landing}
	if s.size > maxBytes {
		return // rather than empty the cache for it
	}
	s.owner = m.resource(k.resource)
	s.place = s.owner.slots.PushBack(s)
	m.slots.Add(k, s)
	m.size += s.size
	m.shrink(maxBytes)
}

func (m *memory) shrink(maxBytes int64) {
	for m.size > maxBytes {
		m.slots.RemoveOldest()
	}
}

func (m *memory) evicted(_ key, s *slot) {
	m.size -= s.size
	s.owner.slots.Remove(s.place)
	m.forgetIfUnused(s.owner)
}

func (m *memory) resource(id digest) *resource {
	r := m.resources[id]
	if r == nil {
		r = &resource{id: id}
		m.resources[id] = r
	}
	return r
}

func (m *memory) forgetIfUnused(r *resource) {
	if r.slots.Len() == 0 && r.flights == 0 && m.resources[r.id] == r {
		delete(m.resources, r.id)
	}
}
