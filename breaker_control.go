package keel

import (
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keel/keel/internal/circuit"
	"github.com/keel/keel/internal/table"
)

// A State is where a circuit stands.
type State int

// The states of a circuit.
const (
	Closed   = State(circuit.Closed)   // calls pass
	Open     = State(circuit.Open)     // calls are refused
	HalfOpen = State(circuit.HalfOpen) // probes pass
	Isolated = State(circuit.Isolated) // calls are refused until Reset
)

func (s State) String() string {
	switch s {
	case Closed:
		return "closed"
	case Open:
		return "open"
	case HalfOpen:
		return "half-open"
	case Isolated:
		return "isolated"
	}
	return "State(" + strconv.Itoa(int(s)) + ")"
}

// MarshalText writes s as String does.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// States returns the state of each circuit, by key.
func (b *Breaker) States() map[string]State {
	states := map[string]State{}
	if b.circuits.Peek() != nil {
		for _, row := range b.announcer().status() {
			states[row.Key] = row.Circuit.State
		}
	}
	return states
}

// Isolate opens circuits until Reset. With no keys it opens all, those yet to be
// used included. Unless the Breaker has a KeyFunc, a key is an origin or any URL
// of it; a bare host stands for both http and https.
func (b *Breaker) Isolate(keys ...string) { b.command(keys, true) }

// Reset closes circuits and forgets their failures. Keys are as for Isolate.
func (b *Breaker) Reset(keys ...string) { b.command(keys, false) }

func (b *Breaker) command(names []string, isolate bool) {
	t := b.announcer()
	var keys []table.Key
	for _, name := range names {
		keys = append(keys, t.keysFor(name)...)
	}
	for _, entry := range b.circuits.Get().command(keys, isolate) {
		t.announce(nil, entry)
	}
}

// announcer returns the transport whose hooks hear of changes that no call made.
func (b *Breaker) announcer() *breakerTransport {
	if heir := b.circuits.Get().heir.Load(); heir != nil {
		return heir
	}
	if built := b.built.Load(); built != nil {
		return built
	}
	return b.transport(nil)
}

func (t *breakerTransport) keysFor(name string) []table.Key {
	if t.settings.Key != nil {
		return []table.Key{table.Named(name)}
	}
	prefixes := []string{""}
	if !strings.Contains(name, "://") {
		prefixes = []string{"http://", "https://"}
	}
	var keys []table.Key
	for _, prefix := range prefixes {
		if u, err := url.Parse(prefix + name); err == nil {
			keys = append(keys, table.Origin(u))
		} else {
			keys = append(keys, table.Named(prefix+name)) // matches no call, but must not mean "all"
		}
	}
	return keys
}

// announce runs the hooks for entry's transitions. req, if not nil, led to them.
func (t *breakerTransport) announce(req *http.Request, entry *circuitEntry) {
	if !entry.Value.HasNews() {
		return
	}
	entry.Value.Announce(func(change circuit.Change) {
		e := Event{Kind: CircuitChanged, Reason: change.Reason, Key: entry.Name, From: State(change.From), To: State(change.To)}
		if e.From == Closed {
			e.Level = slog.LevelWarn
		}
		t.events.Report(req, e)
		if t.settings.OnChange != nil {
			t.settings.OnChange(e.Key, e.From, e.To)
		}
	})
}

func (t *breakerTransport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*breakerTransport); ok {
		t.circuits.Inherit(old.circuits)
		t.circuits.Get().heir.Store(t)
	}
}

func (t *breakerTransport) status() []KeyStatus {
	all := t.circuits.Peek()
	if all == nil {
		return nil
	}
	return statusRows(&t.events, &all.Table, func(entry *circuitEntry, row *KeyStatus) {
		row.Circuit = &CircuitStatus{State: State(entry.Value.State())}
		t.announce(nil, entry)
	})
}

type circuitEntry = table.Entry[circuit.Circuit]

// circuits are a Breaker's state: its table, and what operators have ordered.
type circuits struct {
	table.Table[circuit.Circuit]
	heir        atomic.Pointer[breakerTransport] // put in charge by a registry update
	allIsolated atomic.Bool

	mu sync.Mutex
	// orders holds, pinned, the circuits that an operator has named: true if
	// isolated, and false if reset while all others are isolated.
	orders map[*circuitEntry]bool
}

// enter returns key's circuit, pinned.
func (s *circuits) enter(key table.Key) *circuitEntry {
	entry := s.Pin(key)
	if s.allIsolated.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, named := s.orders[entry]; !named && s.allIsolated.Load() {
			entry.Value.Isolate()
		}
	}
	return entry
}

// command isolates or resets the circuits for keys, or all, and returns them.
func (s *circuits) command(keys []table.Key, isolate bool) (entries []*circuitEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(keys) == 0 {
		s.allIsolated.Store(isolate)
		for entry := range s.orders {
			entry.Unpin()
		}
		s.orders, entries = nil, s.Entries()
	}
	for _, key := range keys {
		if entry := s.order(key, isolate); entry != nil {
			entries = append(entries, entry)
		}
	}

	for _, entry := range entries {
		if isolate {
			entry.Value.Isolate()
		} else {
			entry.Value.Reset()
		}
	}
	return entries
}

// order notes an order for one key, and returns its circuit if it has or needs one.
func (s *circuits) order(key table.Key, isolate bool) *circuitEntry {
	entry := s.Find(key)
	if _, named := s.orders[entry]; named {
		delete(s.orders, entry)
		entry.Unpin()
	}
	if isolate || s.allIsolated.Load() {
		if s.orders == nil {
			s.orders = map[*circuitEntry]bool{}
		}
		entry = s.Pin(key)
		s.orders[entry] = isolate
	}
	return entry
}
