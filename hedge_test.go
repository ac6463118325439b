package keel_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func everything(*http.Request) bool { return true }

func TestHedgeWinnerStreamsAfterTheRace(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Hang(), sim.Hang(), sim.DripBody(2, sec, sim.OK("stream")))
		client, events := observed(t, server.Transport(), &keel.Hedge{Delay: 50 * ms})
		got := get(client, server.URL)
		assert.Equal(t, outcome{got.resp, 200, "stream", nil, 3100 * ms}, got)
		assert.Equal(t, 3, keel.Attempt(got.resp.Request))
		assert.Equal(t, []string{"slow", "slow", ""}, events.Reasons(keel.HedgeSent, keel.HedgeWon))
		assert.Error(t, got.resp.Request.Context().Err(), "its context is released with its body")
	})
}

func TestHedgeOutcomes(t *testing.T) {
	for name, c := range map[string]struct {
		steps    []step
		status   int // zero for an error
		took     time.Duration
		requests int
	}{
		"in time":                 {[]step{after(49*ms, reply(200))}, 200, 49 * ms, 1},
		"original still wins":     {[]step{after(60*ms, reply(200)), hang}, 200, 60 * ms, 2},
		"fast failures lose":      {[]step{after(sec, reply(200)), reply(503), fail(errors.New("odd"))}, 200, sec, 3},
		"a 404 is an answer":      {[]step{hang, reply(404)}, 404, 50 * ms, 2},
		"failure hedged at once":  {[]step{reply(503), fail(errReset), after(10*ms, reply(200))}, 200, 10 * ms, 3},
		"a response beats errors": {[]step{after(60*ms, reply(503)), after(sec, fail(errReset))}, 503, 1100 * ms, 3},
		"all errors":              {[]step{fail(errReset)}, 0, 0, 3},
		"permanent error":         {[]step{fail(errors.New("odd"))}, 0, 0, 1},
		"asked to wait":           {[]step{reply(503, "Retry-After", "5")}, 503, 0, 1},
		"asked not to":            {[]step{reply(503, "X-Should-Retry", "false")}, 503, 0, 1},
		"throttled":               {[]step{reply(429)}, 429, 0, 1},
		"throttled hedge":         {[]step{after(sec, reply(200)), reply(429)}, 200, sec, 2},
		"goroutine exits":         {[]step{func(*http.Request) (*http.Response, error) { runtime.Goexit(); return nil, nil }}, 0, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := stubOf(c.steps...)
				got := get(over(t, base, &keel.Hedge{Delay: 50 * ms}), api)
				assert.Equal(t, c.status, got.status)
				assert.Equal(t, c.status != 0, got.body == "body")
				assert.Equal(t, c.took, got.took)
				assert.Equal(t, c.requests, base.count())
			})
		})
	}
}

func TestHedgeClosesALoserThatAnswersLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := tracked("late")
		deaf := func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			assert.Empty(t, req.Header.Get("Reused"))
			return replyWith(200, late)(req)
		}
		req := request(t.Context(), "GET", api, nil)
		assert.Equal(t, 50*ms, do(over(t, stubOf(deaf, reply(200)), &keel.Hedge{Delay: 50 * ms}), req).took)
		req.Header.Set("Reused", "yes")
		time.Sleep(time.Hour)
		assert.True(t, late.closed.Load())

		failed := tracked("failed")
		got := getWith(cancelledAfter(t, sec), over(t, stubOf(deafAndFailing, replyWith(503, failed), hang), &keel.Hedge{Delay: 50 * ms}), api)
		require.ErrorIs(t, got.err, context.Canceled)
		assert.Equal(t, sec, got.took)
		assert.True(t, failed.closed.Load())
		time.Sleep(time.Hour)
	})
}

func deafAndFailing(*http.Request) (*http.Response, error) {
	time.Sleep(time.Minute)
	return nil, errReset
}

func TestHedgeRacesOnlyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		large := strings.Repeat("x", 256<<10+1)
		unsized := request(ctx, "POST", api, strings.NewReader(large))
		unsized.ContentLength = -1
		for name, c := range map[string]struct {
			req        *http.Request
			idempotent func(*http.Request) bool
			requests   int
		}{
			"HEAD":          {request(ctx, "HEAD", api, nil), nil, 3},
			"PUT":           {request(ctx, "PUT", api, nil), nil, 1},
			"keyed POST":    {request(ctx, "POST", api, nil, "Idempotency-Key", "k"), nil, 1},
			"upgrade":       {request(ctx, "GET", api, nil, "Upgrade", "websocket"), everything, 1},
			"search":        {request(ctx, "POST", api, strings.NewReader("query")), everything, 3},
			"one-shot body": {request(ctx, "POST", api, tracked("query")), everything, 1},
			"large body":    {request(ctx, "POST", api, strings.NewReader(large)), everything, 1},
			"large unsized": {unsized, everything, 1},
			"override":      {request(keel.WithOverride(ctx, keel.Override{MaxAttempts: 1}), "GET", api, nil), nil, 1},
		} {
			base := stubOf(func(req *http.Request) (*http.Response, error) {
				if req.Body != nil {
					body, _ := io.ReadAll(req.Body)
					assert.Contains(t, []int{len("query"), len(large)}, len(body), name)
				}
				return after(sec, reply(200))(req)
			})
			require.NoError(t, do(over(t, base, &keel.Hedge{Delay: ms, Idempotent: c.idempotent}), c.req).err, name)
			assert.Equal(t, c.requests, base.count(), name)
		}
	})
}

func TestHedgeDoesNotTrustGetBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := bytes.NewReader([]byte("0123456789"))
		req := request(t.Context(), "POST", api, io.NopCloser(shared))
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := shared.Seek(0, io.SeekStart)
			return io.NopCloser(shared), err
		}
		slowEcho := func(req *http.Request) (*http.Response, error) {
			head, _ := io.ReadAll(io.LimitReader(req.Body, 5))
			time.Sleep(sec)
			tail, _ := io.ReadAll(req.Body)
			assert.Equal(t, "0123456789", string(head)+string(tail))
			return reply(200)(req)
		}
		hedge := &keel.Hedge{Delay: ms, Idempotent: everything}
		require.NoError(t, do(over(t, stubOf(slowEcho), hedge), req).err)
		time.Sleep(time.Minute)

		broken := &trackedBody{Reader: readerFunc(func([]byte) (int, error) { return 0, errReset })}
		req.Body = broken
		require.ErrorIs(t, do(over(t, stubOf(reply(200)), hedge), req).err, errReset)
		assert.True(t, broken.closed.Load())
	})
}

func TestHedgeBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(after(sec, reply(200)))
		client, events := observed(t, base, &keel.Hedge{Delay: ms, MaxAttempts: 100})
		get(client, api)
		assert.Equal(t, 21, base.count())
		time.Sleep(time.Hour) // which earns nothing
		for range 50 {
			get(client, api)
		}
		assert.Equal(t, 21+50+5, base.count())
		assert.Equal(t, 51, events.Count(keel.HedgeDeclined))
	})
}

func TestHedgeLearnsItsDelayForEachOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(after(100*ms, reply(200)))
		client := over(t, base, &keel.Hedge{})
		for range 10 {
			get(client, api)
		}
		base.play(after(time.Minute, reply(200)), reply(200))
		assert.InDelta(t, 125*ms, get(client, api).took, float64(ms))
		base.play(after(time.Minute, reply(200)), reply(200))
		assert.Equal(t, time.Minute, get(client, "https://other.test").took)
	})
}

func TestHedgesAndRetriesAddUp(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		for _, failure := range []step{after(sec, reply(503)), after(sec, fail(errReset)), reply(503)} {
			for _, order := range [][]keel.Policy{
				{atOnce(3), seam, &keel.Hedge{Delay: ms}},
				{&keel.Hedge{Delay: ms}, seam, atOnce(3)},
			} {
				synctest.Test(t, func(t *testing.T) {
					base := stubOf(failure)
					get(over(t, base, order...), api)
					assert.GreaterOrEqual(t, base.count(), 3)
					assert.LessOrEqual(t, base.count(), 5)
				})
			}
		}
	})
}

func TestHedgesNeverQueue(t *testing.T) {
	for _, below := range []keel.Policy{&keel.Bulkhead{Limit: 1, Queue: 10}, &keel.RateLimit{PerSecond: 2, Burst: 1}} {
		synctest.Test(t, func(t *testing.T) {
			base := stubOf(after(sec, reply(200)))
			client, events := observed(t, base, &keel.Hedge{Delay: ms}, below)
			assert.Equal(t, 200, get(client, api).status)
			assert.Equal(t, 1, base.count())
			assert.Zero(t, events.Count(keel.Waited))
		})
	}
}
