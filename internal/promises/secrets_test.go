package promises_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/keelotel"
)

// publish checks something that keel has shown to the outside.
func (w *world) publish(where, shown string) {
	for _, form := range []string{secret, hex.EncodeToString([]byte(secret))} {
		if at := strings.Index(shown, form); at >= 0 {
			w.violate(secretsKept, "%s shows %q", where, shown[max(0, at-200):at+len(form)])
		}
	}
}

func (w *world) publishJSON(where string, value any) {
	data, err := json.Marshal(value)
	assert.NoError(w.t, err)
	w.publish(where, string(data))
}

// Write takes a line of the log.
func (w *world) Write(line []byte) (int, error) {
	w.publish("the log", string(line))
	return len(line), nil
}

// observe has chain's events published: as they are, logged, as metrics and on a span.
func (w *world) observe(chain keel.Chain) keel.Chain {
	reader := metric.NewManualReader()
	telemetry, err := keelotel.New(keelotel.Options{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	require.NoError(w.t, err)
	ctx, span := trace.NewTracerProvider().Tracer("").Start(w.traced, "")
	w.traced = ctx
	w.atEnd(func() {
		var collected metricdata.ResourceMetrics
		require.NoError(w.t, reader.Collect(ctx, &collected))
		w.publishJSON("a metric", collected.ScopeMetrics)
		w.publishJSON("a span", span.(trace.ReadOnlySpan).Events())
	})

	return chain.Observe(telemetry).
		Observe(keel.Log(slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug})))).
		Observe(func(_ context.Context, e keel.Event) {
			w.publish("an event", fmt.Sprintf("%+v", e))
			if e.Reason == "panic" {
				w.violate(noPanic, "work in the background panicked: %+v", e)
			}
		})
}

// A store is a cache.Store that publishes all that it is told.
type store struct {
	world   *world
	mu      sync.Mutex
	entries map[string]map[string][]byte
}

func (s *store) GetEntry(_ context.Context, resource, variant string) ([]byte, error) {
	s.world.publish("a store's key", resource+" "+variant)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[resource][variant], nil
}

func (s *store) SetEntry(_ context.Context, e cache.Entry) error {
	s.world.publish("a store's key", e.Resource+" "+e.Variant)
	s.world.publish("a store's value", string(e.Value))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[e.Resource] == nil {
		s.entries[e.Resource] = map[string][]byte{}
	}
	s.entries[e.Resource][e.Variant] = e.Value
	return nil
}

func (s *store) DropEntries(_ context.Context, resources ...string) error {
	s.world.publish("a store's key", strings.Join(resources, " "))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range resources {
		delete(s.entries, resource)
	}
	return nil
}

// A fleetStore is the store of a fleet of one, with tokens to spare. It publishes
// all that it is told.
type fleetStore struct {
	world *world
	fails bool
}

func (s fleetStore) hear(told ...any) error {
	if s.world.publishJSON("a store's key", told); s.fails {
		return errors.New("the store is down")
	}
	return nil
}

func (s fleetStore) TakeTokens(_ context.Context, claim keel.TokenClaim) (keel.TokenGrant, error) {
	return keel.TokenGrant{Count: claim.Count, Members: 1, Known: true}, s.hear(claim)
}

func (s fleetStore) ReturnTokens(_ context.Context, claim keel.TokenClaim, _ keel.TokenGrant, _ int) error {
	return s.hear(claim)
}

func (s fleetStore) ExchangePauses(_ context.Context, policy string, pauses map[string]time.Duration) (map[string]time.Duration, error) {
	return nil, s.hear(policy, pauses)
}

func (s fleetStore) ExchangeCircuits(_ context.Context, report keel.CircuitReport) (keel.CircuitView, error) {
	return keel.CircuitView{Now: time.Now(), Epoch: "1", Version: "1"}, s.hear(report)
}
