package keelredis_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/keelredis"
)

// instant answers with one response, at no cost.
type instant struct{ resp http.Response }

func (i *instant) RoundTrip(*http.Request) (*http.Response, error) { return &i.resp, nil }

// healthyCall returns a function that makes one through policy.
func healthyCall(tb testing.TB, policy keel.Policy) func() {
	tb.Helper()
	transport, err := policy.Wrap(&instant{http.Response{StatusCode: http.StatusOK, Body: http.NoBody}})
	require.NoError(tb, err)
	req, err := http.NewRequest(http.MethodGet, api, nil)
	require.NoError(tb, err)
	return func() {
		if _, err := transport.RoundTrip(req); err != nil {
			tb.Fatal(err)
		}
	}
}

func TestAStoreAddsNothingToAHealthyCallThroughABreaker(t *testing.T) {
	onServer(t, startRedis(t), func(t *testing.T, f *fleet) {
		store, w := f.store()
		shared, alone := healthyCall(t, &keel.Breaker{Store: store}), healthyCall(t, &keel.Breaker{})
		shared()
		synctest.Sleep(0)
		trips := w.trips.Load()
		assert.Equal(t, testing.AllocsPerRun(1000, alone), testing.AllocsPerRun(1000, shared))
		assert.Equal(t, trips, w.trips.Load())
	})
}

func BenchmarkHealthyCall(b *testing.B) {
	store := keelredis.New(startRedis(b).client(b))
	for _, c := range []struct {
		name   string
		policy keel.Policy
	}{
		{"Breaker", &keel.Breaker{}},
		{"Breaker with a store", &keel.Breaker{Store: store}},
		{"RateLimit with a store", &keel.RateLimit{PerSecond: 1e9, Store: store}},
	} {
		b.Run(c.name, func(b *testing.B) {
			call := healthyCall(b, c.policy)
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
		})
	}
}
