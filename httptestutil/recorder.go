package httptestutil

import (
	"context"
	"slices"
	"sync"

	"github.com/keel/keel"
)

// A Recorder keeps the events that it observes. The zero value is ready, and all
// methods are safe for concurrent use.
type Recorder struct {
	mu     sync.Mutex
	events []keel.Event
}

// Observe records e. It is a [keel.Observer].
func (r *Recorder) Observe(_ context.Context, e keel.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

// Events returns the events of the given kinds, or all if none is given, oldest first.
func (r *Recorder) Events(kinds ...keel.Kind) []keel.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	var events []keel.Event
	for _, e := range r.events {
		if len(kinds) == 0 || slices.Contains(kinds, e.Kind) {
			events = append(events, e)
		}
	}
	return events
}

// Count returns how many events [Recorder.Events] would.
func (r *Recorder) Count(kinds ...keel.Kind) int { return len(r.Events(kinds...)) }

// Reasons returns the Reason of each event that [Recorder.Events] would.
func (r *Recorder) Reasons(kinds ...keel.Kind) []string {
	var reasons []string
	for _, e := range r.Events(kinds...) {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

// Reset forgets all events.
func (r *Recorder) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = nil
}
