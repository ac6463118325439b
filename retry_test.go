package keel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func atOnce(attempts int) *keel.Retry {
	return &keel.Retry{MaxAttempts: attempts, Backoff: keel.Every(0)}
}

func waits(events *sim.Recorder) (all []time.Duration) {
	for _, e := range events.Events(keel.RetryScheduled) {
		all = append(all, e.Duration)
	}
	return all
}

func TestRetryRecoversFromTransientFaults(t *testing.T) {
	for name, fault := range map[string]http.Handler{
		"408": sim.Status(408), "429": sim.Status(429), "500": sim.Status(500), "503": sim.Status(503),
		"drop": sim.Drop(), "reset": sim.Reset(), "hang": sim.Hang(),
	} {
		t.Run(name, func(t *testing.T) {
			sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
				server := cfg.NewServer(t, fault, sim.OK("fine"))
				got := get(over(t, server.Transport(), keel.Standard()), server.URL)
				require.NoError(t, got.err)
				assert.Equal(t, "fine", got.body)
				assert.Equal(t, 2, keel.Attempt(got.resp.Request))
			})
		})
	}
}

func TestRetryLeavesOtherStatusesAlone(t *testing.T) {
	for _, status := range []int{200, 304, 400, 401, 404, 409, 501, 505, 600} {
		base := stubOf(reply(status))
		assert.Equal(t, status, get(over(t, base, atOnce(3)), api).status)
		assert.Equal(t, 1, base.count(), status)
	}
}

func TestRetryReturnsTheLastResponseUntouched(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		large := strings.Repeat("x", 1<<20)
		server := cfg.NewServer(t, sim.Status(500).Body(large), sim.Status(503).Body(large).Trailer("Why", "busy"))
		client, events := observed(t, server.Transport(), atOnce(3))
		got := get(client, server.URL)
		require.NoError(t, got.err)
		assert.Equal(t, 503, got.status)
		assert.Len(t, got.body, len(large))
		assert.Equal(t, "busy", got.resp.Trailer.Get("Why"))
		assert.Equal(t, 3, keel.Attempt(got.resp.Request))
		assert.Equal(t, []string{"status_500", "status_503", "attempts"}, events.Reasons(keel.RetryScheduled, keel.RetryDeclined))
	})
}

func TestRetryErrors(t *testing.T) {
	err := get(over(t, stubOf(fail(errReset)), atOnce(3)), api).err
	require.ErrorIs(t, err, errReset)
	assert.Equal(t, "keel: retry for https://api.test:443: read tcp: connection reset by peer (3 attempts)", keelError(t, err).Error())

	for _, policy := range []keel.Policy{atOnce(1), &keel.Retry{When: keel.OnStatus(503)}} {
		_, err = over(t, stubOf(fail(errReset)), policy).Transport.RoundTrip(request(t.Context(), "GET", api, nil))
		assert.Same(t, errReset, err, "an error to which we add nothing is untouched")
	}

	permanent := errors.New("no")
	err = get(over(t, stubOf(fail(errReset), fail(permanent)), atOnce(5)), api).err
	require.ErrorIs(t, err, permanent)
	assert.Equal(t, 2, keelError(t, err).Attempts)
}

func TestRetryKeepsTheConnection(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t)
		client := over(t, server.Transport(), keel.Standard().Tune(&keel.Retry{Backoff: keel.Every(0)}))
		for range 10 {
			server.Script(sim.Status(503).Body("busy"), sim.OK("fine"))
			require.Equal(t, "fine", get(client, server.URL).body)
		}
		assert.Equal(t, 1, server.Connections())
	})
}

func TestRetryIsNotHeldUpByADiscardedBody(t *testing.T) {
	for name, failure := range map[string]http.Handler{
		"stalled": sim.StallBody(1, sim.Status(503).Body("busy")),
		"endless": sim.DripBody(1, 10*ms, sim.Status(503).Body(strings.Repeat("x", 1e5))),
	} {
		t.Run(name, func(t *testing.T) {
			sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
				server := cfg.NewServer(t, failure, sim.OK("fine"))
				got := get(over(t, server.Transport(), atOnce(2), &keel.Bulkhead{Limit: 1}), server.URL)
				assert.Equal(t, "fine", got.body)
				assert.Equal(t, 250*ms, got.took)
			})
		})
	}
}

func TestRetryBackoff(t *testing.T) {
	for name, c := range map[string]struct {
		policy *keel.Retry
		want   []time.Duration
		jitter float64
	}{
		"default":      {&keel.Retry{}, []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms}, 0.25},
		"multiplier":   {&keel.Retry{MaxAttempts: 3, Delay: sec, Multiplier: 5}, []time.Duration{sec, 5 * sec}, 0.25},
		"long delay":   {&keel.Retry{MaxAttempts: 3, Delay: time.Hour}, []time.Duration{time.Hour, time.Hour}, 0.25},
		"exact":        {&keel.Retry{MaxAttempts: 3, Backoff: func(n int) time.Duration { return time.Duration(n) * time.Minute }}, []time.Duration{time.Minute, 2 * time.Minute}, 0},
		"exact capped": {&keel.Retry{MaxAttempts: 2, Backoff: keel.Every(time.Minute), MaxDelay: sec}, []time.Duration{sec}, 0},
		"exact stops":  {&keel.Retry{Backoff: func(n int) time.Duration { return sec - time.Duration(n-1)*2*sec }}, []time.Duration{sec}, 0},
		"max elapsed":  {&keel.Retry{Backoff: keel.Every(sec), MaxElapsed: 2 * sec}, []time.Duration{sec, sec}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, events := observed(t, stubOf(reply(503)), c.policy)
				got := get(client, api)
				assert.Equal(t, 503, got.status)
				require.Len(t, waits(events), len(c.want))
				var total time.Duration
				for i, wait := range waits(events) {
					assert.InDelta(t, c.want[i], wait, c.jitter*float64(c.want[i])+0.5)
					total += wait
				}
				assert.Equal(t, total, got.took)
			})
		})
	}
}

func TestRetryBackoffStaysWithinItsCapAndSpread(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		policy := &keel.Retry{
			MaxAttempts: 30,
			Delay:       time.Duration(rapid.Int64Range(int64(ms), math.MaxInt64).Draw(rt, "delay")),
			Multiplier:  rapid.Float64Range(1, 1000).Draw(rt, "multiplier"),
			MaxDelay:    time.Duration(rapid.Int64Range(int64(ms), int64(24*time.Hour)).Draw(rt, "max")),
		}
		var all []time.Duration
		synctest.Test(t, func(t *testing.T) {
			client, events := observed(t, stubOf(reply(503)), policy)
			get(client, api)
			all = waits(events)
		})
		require.Len(rt, all, 29)
		distinct := map[time.Duration]bool{}
		for _, wait := range all {
			assert.Positive(rt, wait)
			assert.LessOrEqual(rt, wait, policy.MaxDelay)
			distinct[wait] = true
		}
		assert.Greater(rt, len(distinct), 25, "callers must not fall in step at the cap")
	})
}

func TestRetryObeysTheServersWait(t *testing.T) {
	const epoch = 946684800 // where a bubble's clock starts
	for name, c := range map[string]struct {
		header []string
		wait   time.Duration // -1: the response comes back at once
	}{
		"seconds":         {[]string{"Retry-After", "3"}, 3 * sec},
		"fraction":        {[]string{"Retry-After", "1.5"}, 1500 * ms},
		"date":            {[]string{"Retry-After", "Sat, 01 Jan 2000 00:00:07 GMT"}, 7 * sec},
		"skewed date":     {[]string{"Retry-After", "Sat, 01 Jan 2000 05:00:04 GMT", "Date", "Sat, 01 Jan 2000 05:00:00 GMT"}, 4 * sec},
		"past date":       {[]string{"Retry-After", "Fri, 31 Dec 1999 00:00:00 GMT"}, 10 * ms},
		"milliseconds":    {[]string{"Retry-After-Ms", "250", "Retry-After", "1"}, 250 * ms},
		"amazon":          {[]string{"X-Amz-Retry-After", "750"}, 750 * ms},
		"spent quota":     {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", fmt.Sprint(epoch + 9)}, 9 * sec},
		"unspent quota":   {[]string{"X-RateLimit-Remaining", "5", "X-RateLimit-Reset", "9"}, 10 * ms},
		"below backoff":   {[]string{"Retry-After", "0"}, 10 * ms},
		"nonsense":        {[]string{"Retry-After", "-NaN"}, 10 * ms},
		"exactly the cap": {[]string{"Retry-After", "30"}, 30 * sec},
		"an hour":         {[]string{"Retry-After", "3600"}, -1},
		"overflow":        {[]string{"Retry-After", strings.Repeat("9", 400)}, -1},
		"no retry":        {[]string{"X-Should-Retry", "false"}, -1},
		"stripe no retry": {[]string{"Stripe-Should-Retry", "false"}, -1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := get(over(t, stubOf(reply(429, c.header...), reply(200)), &keel.Retry{Backoff: keel.Every(10 * ms)}), api)
				assert.Equal(t, max(0, c.wait), got.took)
				assert.Equal(t, c.wait < 0, got.status == 429)
				assert.Equal(t, "body", got.body)
			})
		})
	}
}

func TestRetryWhenTheServerSaysToOnlyIfSafe(t *testing.T) {
	base := stubOf(reply(409, "X-Should-Retry", "true"), reply(200, "X-Should-Retry", "true"))
	client := over(t, base, atOnce(5))
	assert.Equal(t, 200, get(client, api).status)
	assert.Equal(t, 2, base.count())

	base.play(reply(409, "X-Should-Retry", "true"))
	post(client, api, "pay")
	assert.Equal(t, 1, base.count())
}

func TestRetryUnlimitedWaitsAsLongAsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := get(over(t, stubOf(reply(503, "Retry-After", "3600"), reply(200)), atOnce(keel.Unlimited)), api)
		assert.Equal(t, 200, got.status)
		assert.Equal(t, time.Hour, got.took)
	})
}

func TestRetryDoesNotWaitPastTheDeadline(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		synctest.Test(t, func(t *testing.T) {
			retry := &keel.Retry{Backoff: keel.Every(sec)}
			got := getWith(within(t, 1500*ms), over(t, stubOf(reply(503)), retry), api)
			assert.Equal(t, outcome{got.resp, 503, "body", nil, sec}, got)

			got = get(over(t, stubOf(fail(errReset)), &keel.Timeout{Total: 1500 * ms}, seam, retry), api)
			require.ErrorIs(t, got.err, errReset)
			assert.Equal(t, sec, got.took)

			got = get(over(t, stubOf(fail(errReset), hang), &keel.Timeout{Total: 1500 * ms}, seam, retry), api)
			require.ErrorIs(t, got.err, keel.ErrTimeout)
			require.ErrorIs(t, got.err, errReset)
			require.NotErrorIs(t, got.err, context.Canceled)
			assert.Equal(t, 2, keelError(t, got.err).Attempts)
		})
	})
}

func TestRetryEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(fail(errReset))
		client := over(t, base, &keel.Retry{Backoff: keel.Every(time.Minute)})
		got := getWith(cancelledAfter(t, sec), client, api)
		require.ErrorIs(t, got.err, context.Canceled)
		require.ErrorIs(t, got.err, errReset)
		assert.Equal(t, sec, got.took)

		shutdown := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(shutdown)
		got = getWith(ctx, client, api)
		require.ErrorIs(t, got.err, context.Canceled)
		require.ErrorIs(t, got.err, shutdown)
		assert.Equal(t, 1, base.count())
	})
}

func TestRetryRefusedBelowReturnsTheLastRealOutcome(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Status(503).Body("first"), sim.Status(502).Body("second"))
		client, events := observed(t, server.Transport(), atOnce(5), &keel.Breaker{ConsecutiveFailures: 2, BreakFor: time.Hour})
		got := get(client, server.URL)
		require.NoError(t, got.err)
		assert.Equal(t, "second", got.body)
		assert.Equal(t, 2, keel.Attempt(got.resp.Request))
		assert.Equal(t, []string{"refused"}, events.Reasons(keel.RetryDeclined))

		server.Script(sim.Status(503).Body(strings.Repeat("x", 1<<20)))
		got = get(over(t, server.Transport(), atOnce(5), &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour}), server.URL)
		assert.Equal(t, 503, got.status)
		require.ErrorContains(t, got.err, "was not kept", "a cut body must not look whole")
	})

	err := get(over(t, stubOf(fail(errReset)), atOnce(5), &keel.Breaker{ConsecutiveFailures: 2, BreakFor: time.Hour}), api).err
	require.ErrorIs(t, err, errReset)
	require.ErrorIs(t, err, keel.ErrCircuitOpen)
	assert.False(t, keel.IsRefusal(err), "the request did leave")
}

func TestRetryCanBeToldToWaitForTheCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(503), reply(200))
		retry := &keel.Retry{MaxAttempts: keel.Unlimited, Backoff: keel.Every(ms), When: func(req *http.Request, resp *http.Response, err error) bool {
			return keel.Transient(req, resp, err) || keel.IsRefusal(err)
		}}
		got := get(over(t, base, retry, &keel.Breaker{ConsecutiveFailures: 1, BreakFor: 3 * sec}), api)
		assert.Equal(t, 200, got.status)
		assert.Equal(t, 3*sec, got.took)
		assert.Equal(t, 3, keel.Attempt(got.resp.Request), "it waits for the break's end instead of polling")
	})
}

func TestRetriesDoNotMultiply(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		for _, failure := range []step{reply(503), fail(errReset)} {
			base := stubOf(failure)
			get(over(t, base, atOnce(3), seam, atOnce(3)), api)
			assert.Equal(t, 3, base.count())
		}

		base := stubOf(reply(503), reply(404), reply(200))
		got := get(over(t, base, &keel.Retry{Backoff: keel.Every(0), When: keel.OnStatus(404)}, seam, atOnce(3)), api)
		assert.Equal(t, 200, got.status, "the inner Retry did not retry the 404, so the outer may")
		assert.Equal(t, 3, keel.Attempt(got.resp.Request))
	})

	for _, header := range [][]string{{"Amz-Sdk-Request", "attempt=1; max=3"}, {"X-Stainless-Retry-Count", "0"}} {
		for overSDK, want := range map[bool]int{false: 1, true: 3} {
			base := stubOf(reply(503))
			get(over(t, base, &keel.Retry{MaxAttempts: 3, Backoff: keel.Every(0), OverSDK: overSDK}), api, header...)
			assert.Equal(t, want, base.count())
		}
	}
}

func TestRetryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(503))
		client, events := observed(t, base, atOnce(1000))
		retries := func(url string) int {
			base.play(reply(503))
			get(client, url)
			return base.count() - 1
		}
		assert.Equal(t, 100, retries(api), "full at first")
		assert.Equal(t, []string{"budget"}, events.Reasons(keel.RetryDeclined))
		assert.Equal(t, 100, retries("https://other.test"), "for each origin")

		base.play(reply(200))
		for range 49 {
			get(client, api)
		}
		assert.Equal(t, 10, retries(api), "50 calls earn 10")
		time.Sleep(2 * sec)
		assert.Equal(t, 20, retries(api), "2 s earn 20")
		time.Sleep(time.Hour)
		for range 500 {
			base.play(reply(503), reply(200))
			require.Equal(t, 200, get(client, api).status, "a retry that succeeds is refunded")
		}
		assert.Equal(t, 100, retries(api), "and there is never more than 100")

		base.play(reply(503))
		get(over(t, base, &keel.Retry{MaxAttempts: 300, Backoff: keel.Every(0), Budget: keel.Budget{Off: true}}), api)
		assert.Equal(t, 300, base.count())
	})
}

func TestRetryThatIsNeverSentCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(503))
		stingy := keel.Budget{Ratio: 1e-9, PerSecond: 1e-9}
		client := over(t, base, &keel.Retry{MaxAttempts: 1000, Backoff: keel.Every(sec), Budget: stingy})
		for range 50 {
			getWith(cancelledAfter(t, ms), client, api)
		}
		base.play(reply(503))
		get(client, api)
		assert.Equal(t, 101, base.count())
	})
}

func TestRetryUnlimitedSlowsToTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(503))
		got := getWith(cancelledAfter(t, 10*sec+ms), over(t, base, atOnce(keel.Unlimited)), api)
		require.ErrorIs(t, got.err, context.Canceled)
		assert.Equal(t, 201, base.count())

		retry := atOnce(keel.Unlimited)
		retry.MaxElapsed = 5 * sec
		got = get(over(t, base, retry), api)
		assert.Equal(t, outcome{got.resp, 503, "body", nil, 5 * sec}, got)
	})
}

func TestBeforeRetryEditsACopyAndItsEditsLast(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Status(401).Body("expired"), sim.Status(503), sim.OK("fine"))
		retry := &keel.Retry{Backoff: keel.Every(0), When: keel.OnStatus(401, 503)}
		retry.BeforeRetry = func(next *http.Request, last *http.Response, _ error) error {
			if why, _ := io.ReadAll(last.Body); string(why) == "expired" {
				assert.Equal(t, 2, keel.Attempt(next))
				next.Header.Set("Authorization", "new")
			}
			return nil
		}
		req := request(t.Context(), "PUT", server.URL, strings.NewReader("data"), "Authorization", "old")
		assert.Equal(t, "fine", do(over(t, server.Transport(), retry), req).body)
		assert.Equal(t, "old", req.Header.Get("Authorization"))
		last := server.Requests()[2]
		assert.Equal(t, []string{"new", "data"}, []string{last.Header.Get("Authorization"), last.Body})
	})
}

func TestBeforeRetryCanStop(t *testing.T) {
	stop, fresh := errors.New("stop"), tracked("data")
	base := stubOf(fail(errReset))
	retry := atOnce(5)
	retry.BeforeRetry = func(*http.Request, *http.Response, error) error { return stop }
	req := request(t.Context(), "PUT", api, tracked("data"))
	req.GetBody = func() (io.ReadCloser, error) { return fresh, nil }

	err := do(over(t, base, retry), req).err
	require.ErrorIs(t, err, stop)
	require.ErrorIs(t, err, errReset)
	assert.Equal(t, 1, base.count())
	assert.True(t, fresh.closed.Load())
}

func TestBeforeRetryRunsWithinTheTotal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry := atOnce(2)
		retry.BeforeRetry = func(next *http.Request, _ *http.Response, _ error) error {
			<-next.Context().Done()
			return next.Context().Err()
		}
		got := get(over(t, stubOf(reply(503)), &keel.Timeout{Total: sec}, retry), api)
		require.ErrorIs(t, got.err, keel.ErrTimeout)
		assert.Equal(t, sec, got.took)
	})
}

func TestOverrideIsForOneCall(t *testing.T) {
	side := stubOf(reply(503))
	sideClient := over(t, side, atOnce(2))
	base := stubOf(reply(503))
	retry := atOnce(2)
	retry.BeforeRetry = func(next *http.Request, _ *http.Response, _ error) error {
		side.play(reply(503))
		assert.Equal(t, 2, keel.Attempt(getWith(next.Context(), sideClient, api).resp.Request))
		assert.Equal(t, 2, side.count(), "the hook's call does not inherit it")
		return nil
	}
	client := over(t, base, retry)

	ctx := keel.WithOverride(t.Context(), keel.Override{MaxAttempts: 4})
	getWith(keel.WithOverride(ctx, keel.Override{Total: time.Hour}), client, api)
	assert.Equal(t, 4, base.count())
	get(client, api)
	assert.Equal(t, 6, base.count())
}

func TestRetryThatACircuitWillHoldNeedsNoBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(after(ms, fail(errReset)))
		client := over(t, base, keel.Standard())
		var calls []<-chan outcome
		for range 500 {
			calls = append(calls, inBackground(func() outcome { return get(client, api) }))
		}
		time.Sleep(1500 * ms)
		assert.Equal(t, 501, base.count(), "only a probe has been added")
		base.play(reply(200))
		for _, call := range calls {
			require.NoError(t, (<-call).err)
		}
	})
}

func TestRetryOverAHoldIsStillBudgetedWhileTheCircuitStaysClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(fail(errReset))
		client, events := observed(t, base, atOnce(1000), &keel.Breaker{ConsecutiveFailures: 1000, Hold: sec})
		require.ErrorIs(t, get(client, api).err, errReset)
		assert.Equal(t, 101, base.count())
		assert.Equal(t, []string{"budget"}, events.Reasons(keel.RetryDeclined))
	})
}

// The handler keeps its connection alive, so a Close during the Read would stop the bubble's clock.
func TestStandardGivesUpOnAStalledFailureByItsContext(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		stalls := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			assert.NoError(t, http.NewResponseController(w).Flush())
			<-req.Context().Done()
		})
		server := cfg.NewServer(t, stalls, sim.OK("back"))

		got := get(over(t, server.Transport(), keel.Standard()), server.URL)

		assert.Equal(t, "back", got.body)
		assert.Equal(t, 250*ms, got.took)
	})
}
