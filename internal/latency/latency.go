// Package latency learns from recent calls when one has become a straggler.
package latency

import (
	"math"
	"slices"
	"sync"
	"time"
)

const (
	fewest = 10  // samples to learn from
	most   = 128 // samples kept
	every  = 32  // samples between estimates, once there are that many
)

// A Tracker is safe for concurrent use, and its zero value has seen no calls.
type Tracker struct {
	mu      sync.Mutex
	seconds []float32 // a ring once it is full
	seen    uint
	late    time.Duration
}

// Add records a call's latency, or a lower bound on it that is beyond Late.
func (t *Tracker) Add(latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.seconds) < most {
		t.seconds = append(t.seconds, 0)
	}
	t.seconds[t.seen%most] = float32(latency.Seconds())
	if t.seen++; t.seen >= fewest && (t.seen < every || t.seen%every == 0) {
		t.late = estimate(t.seconds)
	}
}

// Late returns the latency beyond which a call is a straggler, or zero if too few
// calls have been seen.
func (t *Tracker) Late() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.late
}

// estimate extends the body of the distribution to about its 98th percentile,
// were it log-normal. A high percentile read directly lands among the stragglers
// just when they are common, and is skewed by the hedges that cut them short.
func estimate(seconds []float32) time.Duration {
	sorted := append(make([]float32, 0, most), seconds...)
	slices.Sort(sorted)
	at := func(percent int) float64 { return float64(sorted[len(sorted)*percent/100]) }

	median, upper := max(at(50), math.SmallestNonzeroFloat32), at(75)
	late := min(upper*(upper/median)*(upper/median), at(98))
	// Where latency hardly varies, ordinary jitter must not look late.
	late = max(late, 1.25*median)
	return max(time.Duration(late*float64(time.Second)), time.Millisecond)
}
