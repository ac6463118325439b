package keel_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func TestBulkheadQueuesInOrderAndRefusesTheRest(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Delay(sec, sim.OK("fine")))
		client, events := observed(t, server.Transport(), &keel.Bulkhead{Limit: 3, Queue: 6})
		var calls []<-chan outcome
		for range 10 {
			calls = append(calls, inBackground(func() outcome { return get(client, server.URL) }))
			synctest.Wait()
		}
		for i, call := range calls[:9] {
			got := <-call
			assert.Equal(t, "fine", got.body)
			assert.Equal(t, time.Duration(1+i/3)*sec, got.took)
		}
		err := (<-calls[9]).err
		require.ErrorIs(t, err, keel.ErrBulkheadFull)
		require.ErrorContains(t, err, "3 in flight (Bulkhead.Limit) and 6 queued (Bulkhead.Queue)")
		assert.Equal(t, []int{9, 9, 6, 1}, []int{
			events.Count(keel.SlotTaken), events.Count(keel.SlotFreed), events.Count(keel.Waited), events.Count(keel.Refused),
		})
	})
}

func TestBulkheadSlotLastsAsLongAsTheCall(t *testing.T) {
	for name, end := range map[string]func(*http.Response, context.CancelFunc){
		"EOF":       func(resp *http.Response, _ context.CancelFunc) { _, _ = io.ReadAll(resp.Body) },
		"Close":     func(resp *http.Response, _ context.CancelFunc) { _, _ = resp.Body.Close(), resp.Body.Close() },
		"cancelled": func(_ *http.Response, cancel context.CancelFunc) { cancel() },
		"total":     func(*http.Response, context.CancelFunc) { time.Sleep(time.Minute) },
		"every way!": func(resp *http.Response, cancel context.CancelFunc) {
			cancel()
			_, _ = io.ReadAll(resp.Body)
			_ = resp.Body.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeam(t, func(t *testing.T, seam keel.Policy) {
				sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
					server := cfg.NewServer(t, sim.LateBody(sec, sim.OK("stream")))
					client := over(t, server.Transport(), &keel.Timeout{Total: time.Minute}, seam, &keel.Bulkhead{Limit: 1})
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()

					resp := open(ctx, t, client, server.URL)
					require.ErrorIs(t, get(client, server.URL).err, keel.ErrBulkheadFull)
					end(resp, cancel)
					synctest.Wait()
					open(t.Context(), t, client, server.URL)
					require.ErrorIs(t, get(client, server.URL).err, keel.ErrBulkheadFull, "it was freed only once")
				})
			})
		})
	}
}

func TestBulkheadFreesASlotWithNoBodyAtOnce(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Status(200), sim.Status(204), sim.Status(304), sim.OK("for a GET"))
		client := over(t, server.Transport(), &keel.Bulkhead{Limit: 1}, &keel.Timeout{Total: time.Minute})
		for _, method := range []string{"GET", "GET", "GET", "HEAD", "GET"} {
			resp, err := client.Do(request(t.Context(), method, server.URL, nil))
			require.NoError(t, err)
			t.Cleanup(func() { _ = resp.Body.Close() })
		}
	})
}

func TestBulkheadFreesItsSlotWhateverGoesWrong(t *testing.T) {
	bodyPanics := replyWith(200, io.NopCloser(readerFunc(func([]byte) (int, error) { panic("boom") })))
	boom := func(*http.Request, *http.Response, error) bool { panic("boom") }
	bulkhead := &keel.Bulkhead{Limit: 1, Adaptive: true}
	observerPanics := func(kind keel.Kind) keel.Policy {
		return keel.NewChain(bulkhead).Observe(func(_ context.Context, e keel.Event) {
			if e.Kind == kind {
				panic("boom")
			}
		})
	}
	for name, client := range map[string]*http.Client{
		"base":          over(t, stubOf(panics), keel.Standard(), bulkhead),
		"hedged base":   over(t, stubOf(panics), bulkhead, &keel.Hedge{}),
		"body":          over(t, stubOf(bodyPanics), bulkhead),
		"Retry.When":    over(t, stubOf(reply(200)), &keel.Retry{When: boom}, bulkhead),
		"Retry.Backoff": over(t, stubOf(reply(503)), &keel.Retry{Backoff: func(int) time.Duration { panic("boom") }}, bulkhead),
		"Breaker.When":  over(t, stubOf(reply(200)), &keel.Breaker{When: boom}, bulkhead),
		"OnChange":      over(t, stubOf(reply(503)), &keel.Breaker{ConsecutiveFailures: 1, OnChange: func(string, keel.State, keel.State) { panic("boom") }}, bulkhead),
		"Hedge.When":    over(t, stubOf(reply(200)), &keel.Hedge{When: boom}, bulkhead),
		"Respond":       over(t, stubOf(reply(503)), &keel.Fallback{Respond: func(*http.Request, *http.Response, error) (*http.Response, error) { panic("boom") }}, bulkhead),
		"SlotTaken":     over(t, stubOf(reply(200)), observerPanics(keel.SlotTaken)),
		"CallDone":      over(t, stubOf(reply(200)), observerPanics(keel.CallDone)),
	} {
		assert.PanicsWithValue(t, "boom", func() { get(client, api) }, name)
		require.ErrorIs(t, get(over(t, stubOf(fail(errReset)), bulkhead), api).err, errReset, name)
		require.NoError(t, get(over(t, stubOf(reply(200)), bulkhead), api).err, name)
	}
}

func TestBulkheadWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, events := observed(t, stubOf(reply(200)), &keel.Bulkhead{Limit: 1, Queue: 1, MaxWait: 2 * sec})
		holder := open(t.Context(), t, client, api)
		assert.Equal(t, 200, get(client, "https://other.test").status)

		body := tracked("data")
		got := do(client, request(cancelledAfter(t, sec), "PUT", api, body))
		require.ErrorIs(t, got.err, context.Canceled)
		assert.Equal(t, sec, got.took)
		assert.True(t, body.closed.Load())

		got = get(client, api)
		require.ErrorIs(t, got.err, keel.ErrBulkheadFull)
		require.ErrorContains(t, got.err, "Bulkhead.MaxWait")
		assert.Equal(t, 2*sec, got.took)

		waits := events.Events(keel.Waited)
		require.Len(t, waits, 2)
		assert.Equal(t, []time.Duration{sec, 2 * sec}, []time.Duration{waits[0].Duration, waits[1].Duration})
		require.ErrorIs(t, waits[1].Err, keel.ErrBulkheadFull)

		_ = holder.Body.Close()
		assert.Zero(t, get(client, api).took)
	})
}

// In real time, a bulkhead with slots to spare puts off watching the context.
func TestBulkheadFreesAnAbandonedSlotInRealTime(t *testing.T) {
	freed := make(chan struct{}, 3)
	client := over(t, stubOf(reply(200)), keel.NewChain(&keel.Bulkhead{Limit: 100}).Observe(func(_ context.Context, e keel.Event) {
		if e.Kind == keel.SlotFreed {
			freed <- struct{}{}
		}
	}))
	ctx, cancel := context.WithCancel(t.Context())
	open(ctx, t, client, api)
	getWith(ctx, client, api)
	open(ctx, t, client, api)
	require.Len(t, freed, 1)
	cancel()
	for range 3 {
		<-freed
	}
}

func TestBulkheadNeverExceedsOrLosesSlots(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		bulkhead := &keel.Bulkhead{
			Limit: rapid.IntRange(1, 4).Draw(rt, "limit"), Queue: rapid.IntRange(0, 6).Draw(rt, "queue"),
			MaxWait: time.Duration(rapid.IntRange(0, 3).Draw(rt, "wait")) * ms, Adaptive: rapid.Bool().Draw(rt, "adaptive"),
		}
		// Times are few and coarse, so that grants and departures often coincide.
		callers := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 4), 2, 2), 1, 20).Draw(rt, "callers")
		var inFlight, excess atomic.Int32
		var free int
		synctest.Test(t, func(t *testing.T) {
			client := over(t, stubOf(func(req *http.Request) (*http.Response, error) {
				if int(inFlight.Add(1)) > bulkhead.Limit {
					excess.Add(1)
				}
				defer inFlight.Add(-1)
				return after(ms, reply(200))(req)
			}), bulkhead)
			var all sync.WaitGroup
			for _, c := range callers {
				all.Go(func() {
					time.Sleep(time.Duration(c[0]) * ms)
					getWith(within(t, time.Duration(c[1])*ms), client, api)
				})
			}
			all.Wait()
			synctest.Wait()
			for ; free <= bulkhead.Limit; free++ {
				if _, err := client.Do(request(within(t, time.Duration(10-free)*sec), "GET", api, nil)); err != nil {
					break
				}
			}
		})
		assert.Zero(rt, excess.Load())
		assert.Equal(rt, bulkhead.Limit, free)
	})
}

func TestAdaptiveBulkheadSaysWhatItDoes(t *testing.T) {
	events := new(sim.Recorder)
	sim.Storm{
		Traffic: sim.Poisson(200, 20*sec),
		Origin:  sim.LogNormal(100*ms, 0.3).With(sim.Workers(25), sim.ScaleLatency(3).During(5*sec, 10*sec)),
	}.Run(t, keel.NewChain(&keel.Bulkhead{Adaptive: true, Queue: 5, MaxWait: sec}).Observe(events.Observe))

	changes := events.Events(keel.LimitChanged)
	require.NotEmpty(t, changes)
	assert.Positive(t, changes[0].Limit)
	assert.Zero(t, changes[len(changes)-1].Limit, "it is lifted in the end")
	assert.Contains(t, fmt.Sprint(events.Events(keel.Refused)[0].Err), "Bulkhead.Adaptive")
}
