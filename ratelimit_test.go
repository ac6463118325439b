package keel_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
)

func TestRateLimitSpacesCallsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, events := observed(t, stubOf(reply(200)), &keel.RateLimit{PerSecond: 4, MaxWait: sec})
		var calls []<-chan outcome
		for range 9 {
			calls = append(calls, inBackground(func() outcome { return get(client, api) }))
			synctest.Wait()
		}
		assert.Zero(t, get(client, "https://other.test").took)
		for i, call := range calls[:8] {
			got := <-call
			require.NoError(t, got.err)
			assert.Equal(t, time.Duration(max(0, i-3))*250*ms, got.took)
		}
		got := <-calls[8]
		require.ErrorIs(t, got.err, keel.ErrRateLimited)
		assert.Zero(t, got.took, "it is refused as soon as that is known")
		assert.Equal(t, 1250*ms, keelError(t, got.err).RetryAfter)
		assert.Equal(t, 4, events.Count(keel.Waited))
		assert.Equal(t, []string{"rate"}, events.Reasons(keel.Refused))
	})
}

func TestRateLimitRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		limit    *keel.RateLimit
		deadline time.Duration
	}{
		"NoWait":          {&keel.RateLimit{PerSecond: 0.5, MaxWait: keel.NoWait}, time.Hour},
		"default MaxWait": {&keel.RateLimit{PerSecond: 1.0 / 31}, time.Hour},
		"deadline":        {&keel.RateLimit{PerSecond: 0.5}, sec},
		"tiny rate":       {&keel.RateLimit{PerSecond: math.SmallestNonzeroFloat64}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := over(t, stubOf(reply(200)), c.limit)
				require.NoError(t, get(client, api).err)
				body := tracked("data")
				got := do(client, request(within(t, c.deadline), "PUT", api, body))
				require.ErrorIs(t, got.err, keel.ErrRateLimited)
				assert.Zero(t, got.took)
				assert.True(t, body.closed.Load())
			})
		})
	}
}

func TestRateLimitThoseWhoGiveUpCostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(200))
		client := over(t, base, &keel.RateLimit{PerSecond: 10, Burst: 1})
		var all sync.WaitGroup
		for range 1000 {
			all.Go(func() {
				if err := getWith(cancelledAfter(t, 205*ms), client, api).err; err != nil {
					assert.ErrorIs(t, err, context.Canceled)
				}
			})
			time.Sleep(10 * ms)
		}
		all.Wait()
		assert.InDelta(t, 102, base.count(), 1)

		time.Sleep(sec)
		getWith(within(t, 0), client, api)
		assert.Zero(t, get(client, api).took, "nor does one that has ended already")
	})
}

func TestFollowServerWaitsForTheReset(t *testing.T) {
	const epoch = 946684800 // where a bubble's clock starts
	for name, c := range map[string]struct {
		status int
		header []string
		wait   time.Duration
	}{
		"GitHub":         {200, []string{"X-RateLimit-Limit", "60", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", fmt.Sprint(epoch + 7)}, 7 * sec},
		"milliseconds":   {200, []string{"X-Rate-Limit-Remaining", "0", "X-Rate-Limit-Reset", fmt.Sprint(int64(epoch)*1000 + 2500)}, 2500 * ms},
		"OpenAI":         {200, []string{"X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", "1.5s"}, 1500 * ms},
		"OpenAI tokens":  {200, []string{"X-RateLimit-Remaining-Requests", "9", "X-RateLimit-Reset-Requests", "1s", "X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "6s"}, 6 * sec},
		"IETF":           {200, []string{"RateLimit", `"day";r=900;t=5000, "burst";r=0;t=4`, "RateLimit-Policy", `"burst";q=10;w=5`}, 4 * sec},
		"IETF draft 7":   {200, []string{"RateLimit", "limit=10, remaining=0, reset=3"}, 3 * sec},
		"IETF draft 6":   {200, []string{"RateLimit-Limit", "10, 10;w=5", "RateLimit-Remaining", "0", "RateLimit-Reset", "2"}, 2 * sec},
		"429":            {429, []string{"Retry-After", "5"}, 5 * sec},
		"503":            {503, []string{"Retry-After", "5"}, 5 * sec},
		"403":            {403, []string{"Retry-After", "5"}, 5 * sec},
		"202 to poll":    {202, []string{"Retry-After", "5"}, 0},
		"quota left":     {200, []string{"X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "9"}, 0},
		"from a cache":   {200, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "9", "X-From-Cache", "1"}, 0},
		"in ten years":   {200, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "315360000"}, 0},
		"never":          {429, []string{"Retry-After", strings.Repeat("9", 30)}, 0},
		"negative":       {200, []string{"X-RateLimit-Remaining", "-1", "X-RateLimit-Reset", "-5"}, 0},
		"in the past":    {200, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", fmt.Sprint(epoch - 100)}, 0},
		"limit of zero":  {200, []string{"X-RateLimit-Limit", "0", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1"}, sec},
		"not a number":   {200, []string{"RateLimit", "r=NaN;t=Inf;;,,="}, 0},
		"with no window": {200, []string{"X-RateLimit-Remaining", "0"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, events := observed(t, stubOf(reply(c.status, c.header...), reply(200)), &keel.RateLimit{FollowServer: true})
				assert.Equal(t, c.status, get(client, api).status)
				got := get(client, api)
				require.NoError(t, got.err)
				assert.Equal(t, c.wait, got.took)
				assert.Equal(t, int(min(1, c.wait)), events.Count(keel.QuotaPaused))
				for range 20 {
					assert.Zero(t, get(client, api).took, "the server has stopped saying")
				}
			})
		})
	}
}

func TestFollowServerCountsCallsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(200, "X-RateLimit-Remaining", "3", "X-RateLimit-Reset", "10"), hang)
		client := over(t, base, &keel.RateLimit{FollowServer: true})
		get(client, api)
		for range 10 {
			go getWith(t.Context(), client, api)
		}
		time.Sleep(9 * sec)
		assert.Equal(t, 4, base.count())
	})
}

func TestFollowServerSendsOneCallFirstAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(503, "Retry-After", "5"), after(100*ms, reply(200)))
		client := over(t, base, &keel.RateLimit{FollowServer: true})
		get(client, api)
		for range 10 {
			go getWith(t.Context(), client, api)
		}
		time.Sleep(5*sec + 50*ms)
		assert.Equal(t, 2, base.count())
		time.Sleep(100 * ms)
		assert.Equal(t, 11, base.count())
	})
}

func TestFollowServerKeepsTenantsApart(t *testing.T) {
	signed := func(key, signature string) []string {
		return []string{"Authorization", "AWS4-HMAC-SHA256 Credential=" + key + "/20000101/x, Signature=" + signature}
	}
	type caller struct {
		url    string
		header []string
	}
	for name, c := range map[string]struct{ spent, same, other caller }{
		"bearer":  {caller{api, []string{"Authorization", "Bearer a"}}, caller{api + "x", []string{"Authorization", "Bearer a", "Idempotency-Key", "1"}}, caller{api, []string{"Authorization", "Bearer b"}}},
		"API key": {caller{api, []string{"X-Api-Key", "a"}}, caller{api, []string{"X-Api-Key", "a"}}, caller{url: api}},
		"query":   {caller{url: api + "?key=a&page=1"}, caller{url: api + "?page=2&key=a"}, caller{url: api + "?key=b"}},
		"AWS":     {caller{api, signed("A", "1")}, caller{api, signed("A", "2")}, caller{api, signed("B", "1")}},
		"origin":  {caller{url: api}, caller{url: api}, caller{url: "https://other.test"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := over(t, stubOf(reply(429, "Retry-After", "20"), reply(200)), &keel.RateLimit{FollowServer: true, PerSecond: 100})
				get(client, c.spent.url, c.spent.header...)
				waiting := inBackground(func() outcome { return get(client, c.same.url, c.same.header...) })
				synctest.Wait()
				assert.Zero(t, get(client, c.other.url, c.other.header...).took)
				assert.Equal(t, 20*sec, (<-waiting).took)
			})
		})
	}
}

func TestFollowServerRefusesALongWaitAndBoundsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, events := observed(t, stubOf(reply(429, "Retry-After", "86400"), reply(200)), &keel.RateLimit{FollowServer: true})
		get(client, api)
		got := get(client, api)
		require.ErrorContains(t, got.err, "RateLimit.FollowServer")
		assert.Equal(t, time.Hour, keelError(t, got.err).RetryAfter)
		assert.Equal(t, []string{"throttled", "quota"}, events.Reasons(keel.QuotaPaused, keel.Refused))
		time.Sleep(time.Hour)
		assert.Equal(t, 200, get(client, api).status)
	})
}

func TestFollowServerForgetsALearnedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := over(t, stubOf(reply(200), reply(200), reply(429, "Retry-After", "1"), reply(200)), &keel.RateLimit{FollowServer: true})
		burst := func() time.Duration {
			began := time.Now()
			for range 3 {
				get(client, api)
			}
			return time.Since(began)
		}
		assert.Zero(t, burst())
		assert.InDelta(t, 2*sec, burst(), float64(50*ms), "the pause, then 2 a second")
		time.Sleep(time.Minute)
		assert.Zero(t, burst())
	})
}

func TestFollowServerDoesNotCountWhatWasNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(reply(200, "X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "3600"), panics, reply(200))
		breaker := &keel.Breaker{}
		client := over(t, base, &keel.RateLimit{FollowServer: true, PerSecond: 1, MaxWait: keel.NoWait, Key: func(*http.Request) string { return "all" }}, breaker)
		get(client, api)
		require.ErrorContains(t, get(client, api).err, "RateLimit.PerSecond")
		time.Sleep(sec)
		breaker.Isolate()
		require.ErrorIs(t, get(client, api).err, keel.ErrCircuitOpen)
		breaker.Reset()
		time.Sleep(sec)
		assert.Panics(t, func() { get(client, api) })
		time.Sleep(sec)
		assert.Equal(t, 200, get(client, api).status)
	})
}

func TestFollowServerStopsThoseWhoWereWaitingForAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(after(500*ms, reply(503, "Retry-After", "5")), reply(200))
		client := over(t, base, &keel.RateLimit{FollowServer: true, PerSecond: 1})
		go get(client, api)
		synctest.Wait()
		assert.Equal(t, 5500*ms, get(client, api).took)
	})
}
