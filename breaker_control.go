package keel

import (
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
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
//
// With a Store, it returns once the Store has the order, or has failed. The order
// is then delivered when the Store is back, if this process is still running.
func (b *Breaker) Isolate(keys ...string) { b.command(keys, true) }

// Reset closes circuits and forgets their failures. Keys and the Store are as for Isolate.
func (b *Breaker) Reset(keys ...string) { b.command(keys, false) }

func (b *Breaker) command(names []string, isolate bool) {
	t := b.announcer()
	var keys []table.Key
	for _, name := range names {
		keys = append(keys, t.keysFor(name)...)
	}
	for _, entry := range b.circuits.Get().Command(&t.rules, keys, isolate, t.shared) {
		t.announce(nil, entry)
	}
	t.deliver()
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

// announce tells the fleet and the hooks of entry's transitions. req, if not nil, led to them.
func (t *breakerTransport) announce(req *http.Request, entry *circuit.Entry) {
	if entry.Value.HasNews() {
		t.stayInTouch(t.circuits.Get())
		t.runHooks(req, entry)
	}
}

func (t *breakerTransport) runHooks(req *http.Request, entry *circuit.Entry) {
	entry.Value.Announce(func(change circuit.Change) {
		if t.shared {
			t.circuits.Get().Watch(entry)
		}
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
	t.stayInTouch(all)
	return statusRows(&t.events, &all.Table, func(entry *circuit.Entry, row *KeyStatus) {
		row.Circuit = &CircuitStatus{State: State(entry.Value.State())}
		t.announce(nil, entry)
	})
}

// circuits are a Breaker's state.
type circuits struct {
	circuit.Set
	heir  atomic.Pointer[breakerTransport] // put in charge by a registry update
	fleet breakerFleet
}
