package keel_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func TestATotalTimeoutIsNoCancellationToThePoliciesBelow(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		synctest.Test(t, func(t *testing.T) {
			for _, ctx := range []context.Context{context.Background(), t.Context()} {
				client := over(t, stubOf(hang), &keel.Timeout{Total: 2 * sec}, seam, &keel.Hedge{}, &keel.Breaker{ConsecutiveFailures: 1})
				require.ErrorIs(t, getWith(ctx, client, api).err, keel.ErrTimeout)
				synctest.Wait()
				require.ErrorIs(t, getWith(ctx, client, api).err, keel.ErrCircuitOpen)
			}
		})
	})
}

func TestExtraAttemptsDoNotMultiplyAcrossOtherPolicies(t *testing.T) {
	only503 := &keel.Retry{MaxAttempts: 3, Backoff: keel.Every(0), When: keel.OnStatus(503)}
	busy := &keel.Fallback{Respond: keel.Static(503, "", "busy")}
	for name, c := range map[string]struct {
		below    []keel.Policy
		steps    []step
		requests int
	}{
		"a timeout, then a retry":  {[]keel.Policy{&keel.Timeout{Total: sec}, atOnce(3), &keel.Timeout{Headers: 400 * ms}}, []step{hang}, 3},
		"a timeout, then a hedge":  {[]keel.Policy{&keel.Timeout{Headers: sec}, &keel.Hedge{Delay: 100 * ms}}, []step{hang}, 5},
		"a fallback, then a retry": {[]keel.Policy{busy, atOnce(3)}, []step{fail(errReset)}, 3},
		"a hedge that wins":        {[]keel.Policy{&keel.Hedge{Delay: 100 * ms, When: keel.OnStatus(500)}}, []step{after(sec, reply(503))}, 5},
		"two hedges":               {[]keel.Policy{&keel.Hedge{Delay: ms, MaxAttempts: 2}, &keel.Hedge{Delay: ms}}, []step{after(sec, reply(503))}, 5},
		"a choosier retry":         {[]keel.Policy{only503}, []step{reply(503), reply(503), reply(500)}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := stubOf(c.steps...)
				client, events := observed(t, base, atOnce(3), keel.NewChain(c.below...))
				get(client, api)
				assert.Equal(t, c.requests, base.count())
				assert.Equal(t, c.requests, events.Events(keel.CallDone)[0].Attempt)
			})
		})
	}
}

func TestAHedgeThatRunsOutOfTimeKeepsTheLastRealError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := getWith(within(t, sec), over(t, stubOf(fail(errReset), hang), &keel.Hedge{}), api).err
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errReset)
	})
}

func TestAnEarlierAttemptCannotReadFromALaterOnesUpload(t *testing.T) {
	data := bytes.Repeat([]byte("x"), 10_000)
	shared := bytes.NewReader(data)
	req := request(t.Context(), "PUT", api, io.NopCloser(shared))
	req.GetBody = func() (io.ReadCloser, error) {
		_, err := shared.Seek(0, io.SeekStart)
		return io.NopCloser(shared), err
	}
	// Middleware that sends the request twice, on a transport that goes on reading both.
	var earlier []io.Reader
	twice := keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if keel.Attempt(req) > 1 {
			return next.RoundTrip(req)
		}
		earlier = append(earlier, req.Body, must(req.GetBody()))
		return reply(503)(req)
	})
	base := stubOf(func(req *http.Request) (*http.Response, error) {
		for _, body := range earlier {
			_, _ = body.Read(make([]byte, 1000))
		}
		assert.Len(t, must(io.ReadAll(req.Body)), len(data))
		return reply(200)(req)
	})
	assert.Equal(t, 200, do(over(t, base, atOnce(2), twice), req).status)
}

func TestEndlessRetriesDoNotPileUpContexts(t *testing.T) {
	var depths []int
	base := step(func(req *http.Request) (*http.Response, error) {
		depths = append(depths, bytes.Count([]byte(req.Context().(interface{ String() string }).String()), []byte("WithValue")))
		return reply(503)(req)
	})
	get(over(t, base, atOnce(4)), api)
	assert.Equal(t, []int{0, 1, 1, 1}, depths)
}

func TestAnotherCallsFailureInTheUploadIsNotThisHosts(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		source, destination := cfg.NewServer(t, sim.StallBody(1, sim.OK("data"))), cfg.NewServer(t)
		download := open(t.Context(), t, over(t, source.Transport(), &keel.Timeout{Idle: sec}), source.URL)
		client := over(t, destination.Transport(), &keel.Breaker{ConsecutiveFailures: 1})

		req := request(t.Context(), "PUT", destination.URL, download.Body)
		err := do(client, req).err
		require.ErrorIs(t, err, keel.ErrTimeout)
		assert.False(t, keel.Transient(req, nil, err))
		require.NoError(t, get(client, destination.URL).err)
	})
}

func TestATotalTimeoutFreesTheSlotOfABodyThatWasPeekedAndAbandoned(t *testing.T) {
	for _, n := range []int{1, 100} {
		synctest.Test(t, func(t *testing.T) {
			peeking := &keel.Retry{When: func(_ *http.Request, resp *http.Response, _ error) bool { return len(keel.Peek(resp, n)) == 0 }}
			client := over(t, stubOf(reply(200)), &keel.Timeout{Total: sec}, &keel.Bulkhead{Limit: 1}, peeking)
			open(context.Background(), t, client, api)
			time.Sleep(2 * sec)
			assert.Equal(t, "body", get(client, api).body)
		})
	}
}

func TestATimeoutEndsABodyThatIgnoresItsContext(t *testing.T) {
	for setting, limits := range map[string]*keel.Timeout{"Timeout.Idle": {Idle: sec}, "Timeout.Total": {Total: sec}} {
		synctest.Test(t, func(t *testing.T) {
			deaf, _ := io.Pipe()
			got := get(over(t, stubOf(replyWith(200, deaf)), limits), api)
			requireTimeout(t, got.err, setting)
			assert.Equal(t, sec+10*ms, got.took)

			deaf, _ = io.Pipe()
			streaming := &keel.Fallback{Respond: func(*http.Request, *http.Response, error) (*http.Response, error) { return replyWith(200, deaf)(nil) }}
			requireTimeout(t, get(over(t, stubOf(reply(503)), limits, streaming), api).err, setting)
		})
	}
}

func TestACancelledCallIsCancelledNotRefused(t *testing.T) {
	breaker := &keel.Breaker{}
	breaker.Isolate()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, getWith(ctx, over(t, stubOf(), &keel.Fallback{Respond: spare}, breaker), api).err, context.Canceled)
}

func TestACallMadeByAPredicateInheritsNoOverride(t *testing.T) {
	side := stubOf(reply(503))
	retry := &keel.Retry{When: func(req *http.Request, _ *http.Response, _ error) bool {
		getWith(req.Context(), over(t, side, atOnce(2)), api)
		return false
	}}
	getWith(keel.WithOverride(t.Context(), keel.Override{MaxAttempts: 7}), over(t, stubOf(reply(200)), retry), api)
	assert.Equal(t, 2, side.count())
}

func TestANewPolicyDoesNotShareTheStateOfOneThatStays(t *testing.T) {
	stays := &keel.Bulkhead{Limit: 1}
	reg := must(keel.NewRegistry(stubOf(reply(200)), only(stays)))
	require.NoError(t, reg.Update(only(&keel.Bulkhead{Limit: 100}, stays)))
	require.NoError(t, get(reg.Client(), api).err)
}

func TestAHedgeDoesNotHideTheRetriesBelowIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := stubOf(after(20*ms, reply(503)), after(sec, reply(503)), reply(503))
		get(over(t, base, atOnce(3), &keel.Hedge{Delay: 10 * ms, MaxAttempts: 2}, atOnce(3)), api)
		assert.Equal(t, 4, base.count())

		base.play(reply(503), reply(503), hang)
		get(over(t, base, atOnce(3), &keel.Timeout{Headers: sec}, &keel.Hedge{}, atOnce(3)), api)
		assert.Equal(t, 3, base.count())
	})
}
