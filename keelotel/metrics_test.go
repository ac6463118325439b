package keelotel_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/keelotel"
)

func TestCallsAttemptsAndRetriesAreCounted(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		server, r := cfg.NewServer(t, httptestutil.Drop(), httptestutil.Status(503), httptestutil.OK("")), newRig(t, keelotel.Options{})
		require.NoError(t, get(t.Context(), r.client(server, &keel.Retry{Backoff: keel.Every(0)}), server.URL+"/secret?secret"))

		u, err := url.Parse(server.URL)
		require.NoError(t, err)
		where := ",server.address=" + u.Hostname() + ",server.port=" + u.Port()
		assert.Equal(t, totals{"http.request.method=GET,http.response.status_code=200" + where: 1}, r.read("keel.call.duration"))
		assert.Equal(t, totals{
			"error.type=network,http.request.method=GET" + where:                           1,
			"error.type=503,http.request.method=GET,http.response.status_code=503" + where: 1,
			"http.request.method=GET,http.response.status_code=200" + where:                1,
		}, r.read("keel.attempt.duration"))
		assert.Equal(t, totals{
			"keel.policy=retry,keel.reason=network" + where:    1,
			"keel.policy=retry,keel.reason=status_503" + where: 1,
		}, r.read("keel.retries"))
	})
}

func TestSlotsAreInUseUntilTheBodyEndsAndWaitsAreInSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, r := httptestutil.Config{InMemory: true}.NewServer(t, httptestutil.OK("body")), newRig(t, keelotel.Options{})
		client := r.client(server, &keel.Bulkhead{Name: "pool", Limit: 1, Queue: 1, MaxWait: 1500 * time.Millisecond})
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		require.ErrorIs(t, get(t.Context(), client, server.URL), keel.ErrBulkheadFull)

		assert.Equal(t, totals{"keel.name=pool": 1}, r.read("keel.bulkhead.usage", "keel.name"))
		assert.Equal(t, totals{"keel.name=pool": 1}, r.read("keel.bulkhead.limit", "keel.name"))
		assert.Equal(t, totals{"keel.policy=bulkhead,keel.reason=max_wait": 1}, r.read("keel.refusals", "keel.policy", "keel.reason"))
		waits := r.metrics()["keel.wait.duration"]
		assert.Equal(t, "s", waits.Unit)
		assert.InDelta(t, 1.5, waits.Data.(metricdata.Histogram[float64]).DataPoints[0].Sum, 1e-9)

		resp.Body.Close()
		assert.Equal(t, totals{"keel.name=pool": 0}, r.read("keel.bulkhead.usage", "keel.name"))
		time.Sleep(2 * time.Minute)
		assert.Empty(t, r.read("keel.bulkhead.limit"))
	})
}

func TestCircuitStatusFollowsTheCircuitAndLapsesWithoutCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, r := httptestutil.Config{InMemory: true}.NewServer(t, httptestutil.Status(500)), newRig(t, keelotel.Options{})
		breaker := &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour}
		client := r.client(server, breaker)
		assertStatus := func(open, isolated int64) {
			t.Helper()
			assert.Len(t, r.read("keel.circuit.status"), 3, "calls and operators name one circuit alike")
			assert.Equal(t, totals{"keel.circuit.state=open": open, "keel.circuit.state=half-open": 0, "keel.circuit.state=isolated": isolated},
				r.read("keel.circuit.status", "keel.circuit.state"))
		}

		require.NoError(t, get(t.Context(), client, server.URL))
		assertStatus(1, 0)
		time.Sleep(2 * time.Minute)
		assert.Empty(t, r.read("keel.circuit.status"))
		require.ErrorIs(t, get(t.Context(), client, server.URL), keel.ErrCircuitOpen)
		assertStatus(1, 0)
		breaker.Isolate(server.URL)
		assertStatus(0, 1)
		breaker.Reset()
		assertStatus(0, 0)
		assert.Equal(t, totals{"keel.circuit.state=open": 1, "keel.circuit.state=isolated": 1, "keel.circuit.state=closed": 1},
			r.read("keel.events", "keel.circuit.state"))
	})
}

func TestKindsOfOtherPackagesAreCounted(t *testing.T) {
	server, r := httptestutil.NewServer(t), newRig(t, keelotel.Options{})
	require.NoError(t, get(t.Context(), r.client(server, &chaos.Policy{Rate: 1}), server.URL))
	r.observer(t.Context(), keel.Event{Kind: "yet_to_come", Reason: "why", Route: "a\xff"})
	assert.Equal(t, totals{
		"keel.event=fault_injected,keel.reason=status":              1,
		"keel.event=yet_to_come,keel.reason=why,keel.route=a\uFFFD": 1,
	}, r.read("keel.events", "keel.event", "keel.reason", "keel.route"))
}

func TestLaterHostsKeysAndUnknownMethodsCountAsOther(t *testing.T) {
	r := newRig(t, keelotel.Options{MaxHosts: 1})
	for _, host := range []string{strings.Repeat("x", 400), "[::1]", "b.test", "c.test"} {
		origin := "https://" + host + ":443"
		r.observer(t.Context(), keel.Event{Kind: keel.CallDone, Origin: origin, Key: origin, Method: host})
		r.observer(t.Context(), keel.Event{Kind: keel.CircuitChanged, Origin: origin, Key: "tenant " + host, To: keel.Open})
	}
	assert.Equal(t, totals{
		"http.request.method=_OTHER,server.address=::1,server.port=443": 1,
		"http.request.method=_OTHER,server.address=_OTHER":              3,
	}, r.read("keel.call.duration"))
	assert.Equal(t, int64(3), r.read("keel.circuit.status")["keel.circuit.state=open,keel.key=_OTHER"])
}

func TestNoMetricPassesMaxSeriesAndNoCountIsLost(t *testing.T) {
	kinds := []keel.Kind{keel.CallDone, keel.AttemptDone, keel.Waited, keel.RetryScheduled, keel.Refused, keel.CircuitChanged, keel.SlotTaken}
	rapid.Check(t, func(rt *rapid.T) {
		limit := rapid.IntRange(1, 8).Draw(rt, "MaxSeries")
		r := newRig(t, keelotel.Options{MaxHosts: 3, MaxSeries: limit})
		ids := rapid.SliceOfN(rapid.IntRange(0, 30), 1, 20).Draw(rt, "ids")
		var wg sync.WaitGroup
		for _, id := range ids {
			wg.Go(func() {
				name := fmt.Sprint(id)
				e := keel.Event{Route: name, Name: name, Key: name, Origin: "http://" + name + ":80", Reason: name, Status: id, Limit: 1, To: keel.Open}
				for _, e.Kind = range append(kinds[:len(kinds):len(kinds)], keel.SlotFreed) {
					r.observer(context.Background(), e)
				}
			})
		}
		wg.Wait()

		require.Len(rt, r.metrics(), 9)
		for name := range r.metrics() {
			assert.LessOrEqual(rt, len(r.read(name)), limit, name)
		}
		assert.Equal(rt, totals{"": int64(len(ids))}, r.read("keel.retries", "none"))
		for series, inUse := range r.read("keel.bulkhead.usage") {
			assert.Zero(rt, inUse, series)
		}
	})
}

func TestOnlySoManyCircuitsAreTracked(t *testing.T) {
	r := newRig(t, keelotel.Options{})
	for i := range 15_000 {
		r.observer(t.Context(), keel.Event{Kind: keel.CircuitChanged, Key: fmt.Sprintf("http://%d.test:80", i), To: keel.Open})
	}
	assert.Equal(t, totals{"": 10_000}, r.read("keel.circuit.status", "none"))
	assert.Len(t, r.read("keel.events"), 101)
}

func TestNegativeBoundsAreRefused(t *testing.T) {
	_, err := keelotel.New(keelotel.Options{MaxSeries: -1})
	assert.ErrorContains(t, err, "MaxSeries is -1")
}

func BenchmarkObserveCall(b *testing.B) {
	r := newRig(b, keelotel.Options{})
	e := keel.Event{Kind: keel.CallDone, Origin: "https://a.test:443", Key: "https://a.test:443", Method: "GET", Status: 200}
	b.ReportAllocs()
	for b.Loop() {
		r.observer(b.Context(), e)
	}
}
