package keelotel

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.opentelemetry.io/otel/metric"

	"github.com/keel/keel"
)

const (
	// A policy sends no event when it forgets a host or is removed, so a value
	// lapses unless a call confirms it. This is two of the SDK's default intervals.
	lapseAfter = 2 * time.Minute

	maxTracked = 10_000 // circuits, or bulkheads; the one heard from least recently goes first
)

// A gauge holds the latest value for each key of each policy, and is read when
// metrics are collected.
type gauge[V any] struct {
	series  *series
	measure func(l labels, value V, add func(labels, int))
	seed    maphash.Seed

	mu     sync.Mutex
	latest *simplelru.LRU[uint64, sample[V]] // by a hash, since keys can be of any length
}

type sample[V any] struct {
	labels labels
	value  V
	at     time.Time
}

func newGauge[V any](maxSeries int, measure func(labels, V, func(labels, int))) *gauge[V] {
	latest, _ := simplelru.NewLRU[uint64, sample[V]](maxTracked, nil) // fails only for a size below 1
	return &gauge[V]{series: newSeries(maxSeries), measure: measure, seed: maphash.MakeSeed(), latest: latest}
}

func (g *gauge[V]) set(e *keel.Event, l labels, value V) {
	if l.key != "" { // a custom key's state belongs to no one host
		l.origin = ""
	}
	id := maphash.Comparable(g.seed, [...]string{e.Route, e.Name, e.Key})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.latest.Add(id, sample[V]{l, value, time.Now()})
}

// collect reports the values that have not lapsed, summed where they share a series.
func (g *gauge[V]) collect(_ context.Context, observer metric.Int64Observer) error {
	g.mu.Lock()
	samples := g.latest.Values()
	g.mu.Unlock()

	totals := map[metric.MeasurementOption]int64{}
	for _, s := range samples {
		if time.Since(s.at) < lapseAfter {
			g.measure(s.labels, s.value, func(l labels, n int) { totals[g.series.of(l)] += int64(n) })
		}
	}
	for series, total := range totals {
		observer.Observe(total, series)
	}
	return nil
}

func troubledStates() [3]keel.State { return [...]keel.State{keel.Open, keel.HalfOpen, keel.Isolated} }

// circuitSeries gives 1 for a circuit's state and 0 for the others, so that a back
// end sees it fall when the circuit closes.
func circuitSeries(l labels, current keel.State, add func(labels, int)) {
	for _, state := range troubledStates() {
		if l.state = state.String(); state == current {
			add(l, 1)
		} else {
			add(l, 0)
		}
	}
}

func limitSeries(l labels, limit int, add func(labels, int)) {
	if limit > 0 { // an adaptive bulkhead may apply none
		add(l, limit)
	}
}
