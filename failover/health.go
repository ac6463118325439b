package failover

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keel/keel/internal/mono"
)

const (
	// A failure that took d keeps calls away for slowFactor times d, up to
	// slowLimit, so that probing an endpoint that hangs takes little of their time.
	slowFactor = 5
	slowLimit  = 30 * time.Second

	// riskyFactor lengthens the wait for a call that a failed probe would fail.
	riskyFactor = 5

	// probeLimit is how long an unanswered probe keeps the next from starting.
	probeLimit = 30 * time.Second
)

// health remembers which endpoints have failed. Calls are its only probes.
type health struct {
	mu      sync.Mutex
	outages map[base]outage
}

// An outage is the time from an endpoint's failure to its next good answer.
type outage struct {
	due      mono.Instant // when a call that can move on may probe
	dueRisky mono.Instant // when any call may
	probing  mono.Instant // until when a probe is taken to be in flight
}

// first returns where a call goes next: to the first untried endpoint that is
// healthy or due a probe, or else to the one that is due soonest.
func (h *health) first(list endpoints, tried set, risky bool) (best *endpoint, probe bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range list {
		if tried.has(e) {
			continue
		}
		o, down := h.outages[e.base]
		if !down {
			return e, false
		}
		if now := mono.Now(); now >= max(o.due, o.probing) && (!risky || now >= o.dueRisky) {
			o.probing = now.Add(probeLimit)
			h.outages[e.base] = o
			return e, true
		}
		if best == nil || o.due < h.outages[best.base].due {
			best = e
		}
	}
	return best, false
}

// forHedge returns where the nth hedge of a call starts: n places after the
// original, counting healthy endpoints first. One with a probe in flight is left
// out, since that probe may be the original.
func (h *health) forHedge(list endpoints, n int) *endpoint {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	order := slices.DeleteFunc(slices.Clone(list), func(e *endpoint) bool { return h.outages[e.base].probing > now })
	if len(order) == 0 {
		return list[n%len(list)]
	}
	slices.SortStableFunc(order, func(a, b *endpoint) int { return cmp.Compare(h.outages[a.base].due, h.outages[b.base].due) })
	return order[n%len(order)]
}

// avoid keeps calls from e for d, and risky ones for dRisky at least. It reports
// whether e was healthy.
func (h *health) avoid(e *endpoint, d, dRisky time.Duration) (news bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	o, known := h.outages[e.base]
	now := mono.Now()
	o.due, o.dueRisky = now.Add(d), max(o.dueRisky, now.Add(dRisky))
	if h.outages == nil {
		h.outages = map[base]outage{}
	}
	h.outages[e.base] = o
	return !known
}

// restore marks e as healthy, and reports whether it was not.
func (h *health) restore(e *endpoint) (news bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, known := h.outages[e.base]
	delete(h.outages, e.base)
	return known
}

// endProbe lets the next probe of e start when it is due.
func (h *health) endProbe(e *endpoint) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if o, down := h.outages[e.base]; down {
		o.probing = 0
		h.outages[e.base] = o
	}
}

func (h *health) forgetAllBut(list endpoints) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.outages, func(b base, _ outage) bool {
		return !slices.ContainsFunc(list, func(e *endpoint) bool { return e.base == b })
	})
}
