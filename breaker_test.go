package keel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

const apiKey = "https://api.test:443"

// A circuitRig is a Breaker on a stub.
type circuitRig struct {
	*keel.Breaker
	base   *stub
	client *http.Client
	events *sim.Recorder
}

func rig(t *testing.T, b *keel.Breaker) circuitRig {
	t.Helper()
	r := circuitRig{Breaker: b, base: stubOf(reply(200))}
	r.client, r.events = observed(t, r.base, b)
	return r
}

// calls makes n calls that meet answer, and returns the circuit's state.
func (r circuitRig) calls(n int, answer step) keel.State {
	r.base.play(answer)
	for range n {
		get(r.client, api)
	}
	return r.States()[apiKey]
}

// start begins a call that meets answer, and lets it get as far as it can.
func (r circuitRig) start(ctx context.Context, answer step) <-chan outcome {
	r.base.play(answer)
	defer synctest.Wait()
	return inBackground(func() outcome { return getWith(ctx, r.client, api) })
}

func TestBreakerOpensProbesAndCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes []string
		b := &keel.Breaker{ConsecutiveFailures: 3, BreakFor: 3 * sec}
		b.OnChange = func(key string, from, to keel.State) {
			assert.Equal(t, to, b.States()[key], "a hook may call the breaker")
			changes = append(changes, fmt.Sprint(from, ">", to))
		}
		r := rig(t, b)
		assert.Empty(t, r.States())
		r.calls(2, reply(503))
		r.calls(1, reply(200))
		assert.Equal(t, keel.Closed, r.calls(2, reply(503)))
		assert.Equal(t, keel.Open, r.calls(1, fail(errReset)))

		time.Sleep(sec)
		body := tracked("data")
		err := do(r.client, request(t.Context(), "PUT", api, body)).err
		assert.Equal(t, "keel: breaker for https://api.test:443: circuit open: 3 in a row failed (Breaker.ConsecutiveFailures), "+
			"the last with a network error; try again in 2s", keelError(t, err).Error())
		require.NotErrorIs(t, err, errReset)
		assert.False(t, keelError(t, err).RetryableError())
		assert.True(t, body.closed.Load())
		assert.Equal(t, 1, r.base.count())
		assert.Equal(t, 200, get(over(t, stubOf(reply(200)), b), "https://other.test").status)
		require.ErrorIs(t, get(over(t, stubOf(reply(200)), b), "https://API.test:443/x").err, keel.ErrCircuitOpen, "the pointer owns the state")

		time.Sleep(2 * sec)
		assert.Equal(t, keel.Open, r.calls(1, reply(503)))
		time.Sleep(3*sec - 1)
		assert.Equal(t, keel.Open, r.calls(1, reply(200)))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, keel.Closed, r.calls(1, reply(200)))
		assert.Equal(t, keel.Closed, r.calls(2, reply(503)), "it starts afresh")
		assert.Equal(t, []string{"closed>open", "open>half-open", "half-open>open", "open>half-open", "half-open>closed"}, changes)
	})
}

func TestBreakerRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig(t, &keel.Breaker{})
		assert.Equal(t, keel.Closed, r.calls(19, reply(500)))
		assert.Equal(t, keel.Open, r.calls(1, reply(500)), "20 in a row")

		r = rig(t, &keel.Breaker{})
		for range 25 {
			r.calls(1, reply(200))
			assert.Equal(t, keel.Closed, r.calls(1, reply(500)))
		}
		assert.Equal(t, keel.Open, r.calls(1, reply(500)), "over half of 50")
		assert.Equal(t, []string{"failure_ratio"}, r.events.Reasons(keel.CircuitChanged))

		r = rig(t, &keel.Breaker{FailureRatio: 1, MinCalls: 30, Window: 10 * sec})
		assert.Equal(t, keel.Closed, r.calls(29, reply(500)), "the other rule is off")
		time.Sleep(11 * sec)
		assert.Equal(t, keel.Closed, r.calls(15, reply(500)), "old failures age out")
		time.Sleep(8 * sec)
		assert.Equal(t, keel.Open, r.calls(15, reply(500)))

		r = rig(t, &keel.Breaker{ConsecutiveFailures: 5})
		for range 30 {
			r.calls(1, reply(200))
			assert.Equal(t, keel.Closed, r.calls(4, reply(500)), "the other rule is off")
		}

		r = rig(t, &keel.Breaker{FailureRatio: 0.5, MinCalls: 3, Window: sec})
		var slow sync.WaitGroup
		r.base.play(after(time.Minute, reply(500)))
		for range 3 {
			slow.Go(func() { get(r.client, api) })
		}
		slow.Wait()
		assert.Equal(t, keel.Open, r.States()[apiKey], "calls slower than the window count")
	})
}

func TestBreakerOutcomes(t *testing.T) {
	const success, neutral, failure = "success", "neutral", "failure"
	cut := func(*http.Request) (*http.Response, error) {
		return replyWith(200, io.NopCloser(readerFunc(func([]byte) (int, error) { return 0, io.ErrUnexpectedEOF })))(nil)
	}
	for name, c := range map[string]struct {
		answer   step
		breaker  *keel.Breaker
		deadline time.Duration // negative to cancel
		want     string
	}{
		"404":                    {answer: reply(404), want: success},
		"501":                    {answer: reply(501), want: success},
		"408":                    {answer: reply(408), want: failure},
		"429":                    {answer: reply(429), want: neutral},
		"429 claimed":            {answer: reply(429), breaker: &keel.Breaker{When: keel.OnStatus(429, 500)}, want: failure},
		"429 not claimed":        {answer: reply(429), breaker: &keel.Breaker{When: keel.OnStatus(500)}, want: neutral},
		"503 not claimed":        {answer: reply(503), breaker: &keel.Breaker{When: keel.OnStatus(500)}, want: success},
		"error not claimed":      {answer: fail(errReset), breaker: &keel.Breaker{When: keel.OnStatus(500)}, want: neutral},
		"unknown error":          {answer: fail(errors.New("odd")), want: neutral},
		"cut body":               {answer: cut, want: failure},
		"cancelled":              {answer: hang, deadline: -5 * sec, want: neutral},
		"cancelled, any error":   {answer: hang, breaker: &keel.Breaker{When: always}, deadline: -5 * sec, want: neutral},
		"impatient caller":       {answer: hang, deadline: sec - 1, want: neutral},
		"patient caller":         {answer: hang, deadline: sec, want: failure},
		"slow":                   {answer: after(sec+1, reply(200)), breaker: &keel.Breaker{SlowCall: sec}, want: failure},
		"not quite slow":         {answer: after(sec, reply(200)), breaker: &keel.Breaker{SlowCall: sec}, want: success},
		"refused by another":     {answer: fail(&keel.Error{Err: keel.ErrBulkheadFull}), want: neutral},
		"timed out by our timer": {answer: fail(&keel.Error{Err: keel.ErrTimeout}), want: failure},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if c.breaker == nil {
					c.breaker = &keel.Breaker{}
				}
				c.breaker.ConsecutiveFailures, c.breaker.BreakFor = 2, time.Hour
				r, ctx := rig(t, c.breaker), t.Context()
				if c.deadline > 0 {
					ctx = within(t, c.deadline)
				} else if c.deadline < 0 {
					ctx = cancelledAfter(t, -c.deadline)
				}

				r.calls(1, reply(500))
				<-r.start(ctx, c.answer)
				got := success
				if r.States()[apiKey] == keel.Open {
					got = failure
				} else if r.calls(1, reply(500)) == keel.Open {
					got = neutral
				}
				assert.Equal(t, c.want, got)
			})
		})
	}
}

func TestBreakerCoversTheBody(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		whole := sim.OK("a long body")
		server := cfg.NewServer(t, sim.StallBody(1, whole))
		b := &keel.Breaker{ConsecutiveFailures: 3}
		client := over(t, server.Transport(), b, &keel.Timeout{Idle: 2 * sec})

		for range 3 {
			resp := open(t.Context(), t, client, server.URL)
			time.AfterFunc(sec, func() { _ = resp.Body.Close() })
			_, err := io.ReadAll(resp.Body)
			require.Error(t, err, "a Read that the caller's Close interrupts is no failure")
		}
		server.Script(sim.CutBody(1, whole), sim.StallBody(1, whole))
		require.Error(t, get(client, server.URL).err)
		require.ErrorIs(t, get(client, server.URL).err, keel.ErrTimeout)
		require.ErrorIs(t, getWith(within(t, 1500*ms), client, server.URL).err, context.DeadlineExceeded)
		require.ErrorIs(t, get(client, server.URL).err, keel.ErrCircuitOpen)
	})
}

func TestBreakerIgnoresTimeSpentInAQueueBelow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &keel.Breaker{ConsecutiveFailures: 1}
		client := over(t, stubOf(reply(200)), b, &keel.Bulkhead{Limit: 1, Queue: 1})
		open(t.Context(), t, client, api)
		require.ErrorIs(t, getWith(within(t, 5*sec), client, api).err, context.DeadlineExceeded)
		assert.Equal(t, keel.Closed, b.States()[apiKey])
	})
}

func halfOpen(t *testing.T, probes int) circuitRig {
	t.Helper()
	r := rig(t, &keel.Breaker{ConsecutiveFailures: 1, Probes: probes})
	r.calls(1, reply(503))
	time.Sleep(sec)
	require.Equal(t, keel.HalfOpen, r.States()[apiKey])
	return r
}

func TestBreakerLetsOneProbeThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := halfOpen(t, 1)
		probe := r.start(cancelledAfter(t, 100*ms), hang)
		for range 29 {
			err := get(r.client, api).err
			require.ErrorIs(t, err, keel.ErrCircuitOpen)
			assert.Equal(t, sec, keelError(t, err).RetryAfter)
		}
		assert.Equal(t, 1, r.base.count())
		<-probe

		r.base.play(panics)
		assert.Panics(t, func() { get(r.client, api) }, "after a cancelled probe, the next call probes")
		r.base.play(reply(200))
		open(t.Context(), t, r.client, api)
		assert.Equal(t, keel.Closed, r.States()[apiKey], "a probe is judged at its headers")
	})
}

func TestBreakerNeedsEveryProbeToSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := halfOpen(t, 3)
		assert.Equal(t, keel.HalfOpen, r.calls(2, reply(200)))
		assert.Equal(t, keel.Open, r.calls(1, reply(503)))
		time.Sleep(sec)
		assert.Equal(t, keel.Closed, r.calls(3, reply(200)))
	})
}

func TestBreakerOvertakenProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := halfOpen(t, 1)
		failsLate := r.start(t.Context(), after(2500*ms, reply(503)))
		time.Sleep(sec)
		succeedsLate := r.start(t.Context(), after(1700*ms, reply(200)))
		time.Sleep(sec)
		failsAfterwards := r.start(t.Context(), after(900*ms, reply(503)))

		assert.Equal(t, 503, (<-failsLate).status)
		assert.Equal(t, keel.HalfOpen, r.States()[apiKey])
		assert.Equal(t, 200, (<-succeedsLate).status)
		assert.Equal(t, keel.Closed, r.States()[apiKey])
		assert.Equal(t, 503, (<-failsAfterwards).status)
		assert.Equal(t, keel.Closed, r.States()[apiKey])

		r = halfOpen(t, 1)
		succeedsLate = r.start(t.Context(), after(2*sec, reply(200)))
		time.Sleep(sec)
		r.calls(1, reply(429))
		<-succeedsLate
		assert.Equal(t, keel.Closed, r.States()[apiKey], "also when no other probe is out")
	})
}

func TestBreakerIgnoresCallsFromBeforeTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig(t, &keel.Breaker{ConsecutiveFailures: 1})
		stale := r.start(t.Context(), after(5*sec, reply(503)))
		r.calls(1, reply(503))
		time.Sleep(sec)
		r.calls(1, reply(200))
		<-stale
		assert.Equal(t, keel.Closed, r.States()[apiKey])
	})
}

func TestBreakerHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig(t, &keel.Breaker{ConsecutiveFailures: 1, Hold: 3500 * ms})
		r.calls(1, reply(503))
		first, second := r.start(t.Context(), nil), r.start(t.Context(), after(100*ms, reply(200)))

		got := getWith(within(t, 900*ms), r.client, api)
		require.ErrorIs(t, got.err, keel.ErrCircuitOpen)
		assert.Zero(t, got.took, "it could not outlast the break")
		got = getWith(cancelledAfter(t, 200*ms), r.client, api)
		require.ErrorIs(t, got.err, context.Canceled)
		assert.Equal(t, 200*ms, got.took)
		assert.ElementsMatch(t, []time.Duration{1100 * ms, 1200 * ms}, []time.Duration{(<-first).took, (<-second).took}, "one probes, then the other goes")
		assert.Equal(t, 3, r.events.Count(keel.Waited))

		began := time.Now()
		r.calls(4, reply(503))
		assert.Equal(t, 3*sec, time.Since(began))
		assert.Equal(t, 500*ms, get(r.client, api).took, "to the end of the hold")
		got = get(r.client, api)
		require.ErrorIs(t, got.err, keel.ErrCircuitOpen, "a failed probe does not renew the hold")
		assert.Zero(t, got.took)

		r.Reset()
		r.calls(1, reply(503))
		held := r.start(t.Context(), reply(200))
		r.Reset()
		assert.Zero(t, (<-held).took)
	})
}

func TestBreakerIsolateAndReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &keel.Breaker{Hold: time.Hour}
		b.Isolate("API.test") // before it is in any chain
		r := rig(t, b)
		refused := func(url string) bool { return errors.Is(get(r.client, url).err, keel.ErrCircuitOpen) }

		time.Sleep(24 * time.Hour)
		require.ErrorContains(t, get(r.client, api).err, "isolated until Breaker.Reset")
		assert.True(t, refused("http://api.test"))
		assert.False(t, refused("https://api.test:8443"))
		b.Reset("https://api.test/any/path", "never.seen", "%zz")
		assert.False(t, refused(api))
		assert.True(t, refused("http://api.test"))

		b.Isolate()
		assert.Equal(t, keel.Isolated, b.States()[apiKey])
		assert.True(t, refused("https://new.test"))
		b.Reset("new.test")
		assert.False(t, refused("https://new.test"))
		assert.True(t, refused(api))
		b.Reset()
		assert.False(t, refused(api) || refused("http://api.test") || refused("https://newer.test"))
		assert.Subset(t, r.events.Reasons(keel.CircuitChanged), []string{"isolate", "reset"})
	})
}

func TestBreakerKey(t *testing.T) {
	b := &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour, Key: func(req *http.Request) string { return req.Header.Get("Shard") }}
	client := over(t, stubOf(reply(503), reply(200)), b)
	get(client, api, "Shard", "a")
	get(client, api, "Shard", "b")
	b.Isolate("C")
	assert.Equal(t, map[string]keel.State{"a": keel.Open, "b": keel.Closed, "C": keel.Isolated}, b.States())
	assert.Equal(t, "State(9)", keel.State(9).String())
}
