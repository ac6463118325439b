package httptestutil_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

const ms, sec = time.Millisecond, time.Second

func passOn(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	return next.RoundTrip(req)
}

// blow runs traffic with no policy against an origin that takes exactly 100 ms.
func blow(t *testing.T, traffic httptestutil.Traffic, traits ...httptestutil.Trait) httptestutil.Report {
	t.Helper()
	storm := httptestutil.Storm{Traffic: traffic, Origin: httptestutil.LogNormal(100*ms, 0).With(traits...), Deadline: 2 * sec}
	return storm.Run(t, keel.PolicyFunc(passOn))
}

func TestHealthyStormFollowsItsDistributions(t *testing.T) {
	storm := httptestutil.Storm{Traffic: httptestutil.Poisson(200, 50*sec), Origin: httptestutil.LogNormal(20*ms, 0.3)}
	report := storm.Run(t, keel.NewChain())

	assert.InDelta(t, 10000, report.Calls, 300)
	assert.Zero(t, report.Failures)
	assert.Equal(t, 1.0, report.Load())
	assert.Equal(t, map[int]int{200: report.Calls}, report.Statuses)
	assert.InEpsilon(t, 20*ms, report.Latency(0.5), 0.02)
	assert.InEpsilon(t, float64(20*ms)*math.Exp(0.3*2.326), float64(report.Latency(0.99)), 0.04)
	assert.InDelta(t, 50, report.Duration.Seconds(), 0.1)

	var variance float64 // of a Poisson count, equal to its mean
	for _, second := range report.Timeline()[:50] {
		variance += math.Pow(float64(second.Calls-200), 2) / 50
	}
	assert.InEpsilon(t, 200, variance, 0.5)
}

func TestSeedFixesTheStorm(t *testing.T) {
	run := func(seed uint64) httptestutil.Report {
		origin := httptestutil.LogNormal(20*ms, 0.3).With(httptestutil.Answer(httptestutil.Status(503)).Share(0.2))
		return httptestutil.Storm{Traffic: httptestutil.Poisson(100, 2*sec), Origin: origin, Seed: seed}.Run(t, keel.NewChain())
	}
	assert.Equal(t, run(1), run(1))
	assert.NotEqual(t, run(1), run(2))
}

func TestPhasesFollowEachOther(t *testing.T) {
	report := blow(t, httptestutil.Poisson(100, 5*sec).Then(httptestutil.Poisson(500, 5*sec)).
		Then(httptestutil.Poisson(0, 5*sec)).Then(httptestutil.ClosedLoop(5, 100)))
	assert.InEpsilon(t, 500, report.Window(0, 5*sec).Calls, 0.15)
	assert.InEpsilon(t, 2500, report.Window(5*sec, 10*sec).Calls, 0.1)
	assert.Zero(t, report.Window(10*sec, 15*sec).Calls)
	assert.Equal(t, 100, report.Window(15*sec, time.Hour).Calls)
	assert.Equal(t, 17*sec, report.Duration)
}

func TestTraitsActOnlyDuringTheirSpan(t *testing.T) {
	for name, tc := range map[string]struct {
		trait    httptestutil.Trait
		failures float64
		latency  time.Duration
		status   int
	}{
		"zero":              {httptestutil.Trait{}, 0, 100 * ms, 200},
		"Answer":            {httptestutil.Answer(httptestutil.Status(503)), 1, 100 * ms, 503},
		"AddLatency":        {httptestutil.AddLatency(sec), 0, 1100 * ms, 200},
		"AddLatency, huge":  {httptestutil.AddLatency(math.MaxInt64), 1, 2 * sec, 200},
		"ScaleLatency":      {httptestutil.ScaleLatency(3), 0, 300 * ms, 200},
		"ScaleLatency, 0":   {httptestutil.ScaleLatency(0), 0, ms, 200},
		"RefuseConnections": {httptestutil.RefuseConnections(), 1, ms, 0},
		"ResetConnections":  {httptestutil.ResetConnections(), 1, 100 * ms, 0},
		"NeverAnswer":       {httptestutil.NeverAnswer(), 1, 2 * sec, 0},
	} {
		t.Run(name, func(t *testing.T) {
			report := blow(t, httptestutil.Poisson(50, 3*sec), tc.trait.During(sec, 2*sec))
			during := report.Window(sec, 2*sec)
			assert.Equal(t, tc.failures, during.FailureRate())
			assert.Equal(t, tc.latency, during.Latency(0))
			assert.Equal(t, tc.latency, during.Latency(1))
			assert.Equal(t, 1.0, during.Load())
			if tc.status == 0 {
				assert.Empty(t, during.Statuses)
			} else {
				assert.Equal(t, map[int]int{tc.status: during.Calls}, during.Statuses)
			}
			assert.Equal(t, during.Failures, report.Failures)
			assert.Equal(t, 100*ms, report.Window(0, sec).Latency(1))
			assert.Equal(t, 100*ms, report.Window(2*sec, 3*sec).SuccessLatency(1))
		})
	}
}

func TestSharesAreIndependent(t *testing.T) {
	report := blow(t, httptestutil.Poisson(1000, 10*sec),
		httptestutil.Answer(httptestutil.Status(500)).Share(0.3), httptestutil.AddLatency(sec).Share(0.04))
	assert.InDelta(t, 0.3, report.FailureRate(), 0.015)
	assert.Equal(t, 100*ms, report.SuccessLatency(0.95))
	assert.Equal(t, 1100*ms, report.SuccessLatency(0.97))
}

func TestWorkersStillServeAbandonedRequests(t *testing.T) {
	// 100 calls at once are 5 s of work for two workers, and the callers wait 2 s.
	report := blow(t, httptestutil.ClosedLoop(100, 100).Then(httptestutil.Poisson(0, 2*sec)).Then(httptestutil.ClosedLoop(1, 1)),
		httptestutil.Workers(2))
	assert.InDelta(t, 61, report.Window(0, sec).Failures, 1, "two answers tie with the deadline")
	assert.Equal(t, 1100*ms, report.Window(4*sec, 5*sec).Latency(1))
}

func TestWorkersServeAtTheirCapacity(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		workers, callers := rapid.IntRange(1, 8).Draw(rt, "workers"), rapid.IntRange(1, 16).Draw(rt, "callers")
		calls := rapid.IntRange(0, 50).Draw(rt, "calls")
		report := blow(t, httptestutil.ClosedLoop(callers, calls), httptestutil.Workers(workers))
		rounds := math.Ceil(float64(calls) / float64(min(workers, callers)))
		assert.Equal(rt, time.Duration(rounds)*100*ms, report.Duration)
	})
}

func TestTraitsAfterWorkersActWhenTheWorkStarts(t *testing.T) {
	slow := httptestutil.ScaleLatency(3).During(50*ms, time.Hour)
	assert.Equal(t, 700*ms, blow(t, httptestutil.ClosedLoop(3, 3), httptestutil.Workers(1), slow).Duration)
	assert.Equal(t, 300*ms, blow(t, httptestutil.ClosedLoop(3, 3), slow, httptestutil.Workers(1)).Duration)

	hang := httptestutil.NeverAnswer().During(0, ms)
	assert.Equal(t, 9, blow(t, httptestutil.ClosedLoop(1, 9), httptestutil.Workers(1), hang).Failures)
	assert.Equal(t, 1, blow(t, httptestutil.ClosedLoop(1, 9), hang, httptestutil.Workers(1)).Failures)
}

func TestShedAboveBoundsTheQueue(t *testing.T) {
	report := blow(t, httptestutil.ClosedLoop(10, 10).Then(httptestutil.ClosedLoop(1, 1)),
		httptestutil.ShedAbove(4), httptestutil.Workers(2))
	assert.Equal(t, map[int]int{200: 5, 503: 6}, report.Statuses)
	assert.Equal(t, ms, report.Latency(0.5))
	assert.Equal(t, 200*ms, report.Latency(1))
}

func TestEnforcedQuotaTellsCallersWhenToReturn(t *testing.T) {
	obey := keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		for {
			resp, err := next.RoundTrip(req)
			if err != nil || resp.StatusCode != http.StatusTooManyRequests {
				return resp, err
			}
			assert.Equal(t, "0", resp.Header.Get("X-RateLimit-Remaining"))
			wait, err := time.ParseDuration(resp.Header.Get("Retry-After") + "s")
			if err != nil {
				return nil, err
			}
			time.Sleep(wait)
		}
	})
	quota := httptestutil.Enforce(httptestutil.Quota{Limit: 10, Headers: true, RetryAfter: true})
	storm := httptestutil.Storm{Traffic: httptestutil.ClosedLoop(1, 30), Origin: httptestutil.Origin{}.With(quota)}
	report := storm.Run(t, obey)
	assert.Equal(t, map[int]int{200: 30, 429: 2}, report.Statuses)
	assert.Zero(t, report.Failures)
	assert.Equal(t, 32.0/30, report.Load())
	assert.Equal(t, 2*sec+32*ms, report.Duration)
}

func TestRefusalsAreFailuresThatCostTheOriginNothing(t *testing.T) {
	errPeer := errors.New("a peer's refusal")
	storm := httptestutil.Storm{
		Traffic: httptestutil.ClosedLoop(1, 4),
		Request: func(call int) *http.Request {
			return httptest.NewRequest([]string{"GET", "POST", "PUT", "PUT"}[call], "http://a.test/", nil)
		},
	}
	policy := keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if err := map[string]error{"POST": keel.ErrCircuitOpen, "PUT": errPeer}[req.Method]; err != nil {
			return nil, err
		}
		return next.RoundTrip(req)
	})
	assert.Equal(t, "0s to 1ms: 4 calls, 75.00% failed, 25.00% refused, load 0.25, p50 0s, p99 1ms", storm.Run(t, policy).String())

	storm.IsRefusal = func(err error) bool { return errors.Is(err, errPeer) }
	assert.Equal(t, 0.5, storm.Run(t, policy).RefusalRate())
}

func TestWindowsAddUpToTheWhole(t *testing.T) {
	report := blow(t, httptestutil.Poisson(100, 5*sec), httptestutil.RefuseConnections().Share(0.3))
	rapid.Check(t, func(rt *rapid.T) {
		cut := time.Duration(rapid.Int64Range(int64(-sec), int64(7*sec)).Draw(rt, "cut"))
		var sum httptestutil.Report
		for _, part := range append(report.Window(0, cut).Timeline(), report.Window(cut, time.Hour).Timeline()...) {
			sum.Calls += part.Calls
			sum.Failures += part.Failures
			sum.Requests += part.Requests
			sum.Duration += part.Duration
		}
		assert.Equal(rt, []int{report.Calls, report.Failures, report.Requests}, []int{sum.Calls, sum.Failures, sum.Requests})
		assert.Equal(rt, report.Duration, sum.Duration)
	})
	assert.Zero(t, report.Window(time.Hour, 0).Latency(0.5))
	assert.PanicsWithValue(t, "httptestutil: quantile 99 is not between 0 and 1", func() { report.Latency(99) })
}

// withOrigin hands test the transport that a policy would wrap.
func withOrigin(t *testing.T, trait httptestutil.Trait, test func(ctx context.Context, origin http.RoundTripper)) {
	t.Helper()
	storm := httptestutil.Storm{Traffic: httptestutil.ClosedLoop(1, 1), Origin: httptestutil.Origin{}.With(trait)}
	storm.Run(t, keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		test(req.Context(), next)
		return nil, io.EOF
	}))
}

func TestOriginTracesAndFailsAsATransportDoes(t *testing.T) {
	errBody := errors.New("bad upload")
	for name, tc := range map[string]struct {
		trait httptestutil.Trait
		body  io.Reader
		err   error
		trace string
	}{
		"answered":   {httptestutil.Trait{}, strings.NewReader("x"), nil, "get got wrote byte "},
		"refused":    {httptestutil.RefuseConnections(), nil, syscall.ECONNREFUSED, "get "},
		"reset":      {httptestutil.ResetConnections(), nil, syscall.ECONNRESET, "get got wrote "},
		"hung":       {httptestutil.NeverAnswer(), nil, context.DeadlineExceeded, "get got wrote "},
		"bad upload": {httptestutil.Trait{}, iotest.ErrReader(errBody), errBody, "get got wrote "},
	} {
		t.Run(name, func(t *testing.T) {
			withOrigin(t, tc.trait, func(ctx context.Context, origin http.RoundTripper) {
				var trace string
				ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
					GetConn:              func(string) { trace += "get " },
					GotConn:              func(httptrace.GotConnInfo) { trace += "got " },
					WroteRequest:         func(httptrace.WroteRequestInfo) { trace += "wrote " },
					GotFirstResponseByte: func() { trace += "byte " },
				})
				assert.ErrorIs(t, send(ctx, &http.Client{Transport: origin}, "POST", "http://a.test", tc.body).err, tc.err)
				assert.Equal(t, tc.trace, trace)
			})
		})
	}
}

func TestOriginGivesUpWithTheContext(t *testing.T) {
	reply := httptestutil.Answer(httptestutil.OK("body").Header("A", "b"))
	withOrigin(t, reply, func(ctx context.Context, origin http.RoundTripper) {
		ctx, cancel := context.WithCancelCause(ctx)
		req := httptest.NewRequestWithContext(ctx, "GET", "http://a.test", nil)
		resp, err := origin.RoundTrip(req)
		cancel(io.ErrNoProgress)
		if assert.NoError(t, err) {
			assert.Equal(t, "b", resp.Header.Get("A"))
			_, err = io.ReadAll(resp.Body)
			assert.Equal(t, io.ErrNoProgress, err)
		}
		_, err = origin.RoundTrip(req)
		assert.Equal(t, io.ErrNoProgress, err)
	})
}

func TestStormEndsRequestsThatOutliveTheirCalls(t *testing.T) {
	var err error
	withOrigin(t, httptestutil.NeverAnswer(), func(_ context.Context, origin http.RoundTripper) {
		go func() { _, err = origin.RoundTrip(httptest.NewRequest(http.MethodGet, "http://a.test", nil)) }()
	})
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestPlayStopsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), sec)
		defer cancel()
		traffic := httptestutil.Poisson(100, time.Hour).Then(httptestutil.ClosedLoop(1, 1000))
		report, err := httptestutil.Storm{Traffic: traffic}.Play(ctx, keel.NewChain())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, sec, report.Duration)
		assert.InDelta(t, 100, report.Calls, 30)
	})
}

func TestBadStormsAreRefusedWithEveryCause(t *testing.T) {
	_, err := httptestutil.Storm{
		Traffic: httptestutil.Poisson(math.NaN(), -1).Then(httptestutil.ClosedLoop(0, 1)),
		Origin: httptestutil.LogNormal(-1, -1).With(httptestutil.Workers(0).Share(2), httptestutil.ShedAbove(0).During(2, 1),
			httptestutil.AddLatency(-1), httptestutil.ScaleLatency(math.Inf(1))),
		Deadline: -1,
	}.Play(t.Context(), nil)
	for _, cause := range []string{
		"Poisson: rate", "Poisson: length", "ClosedLoop", "median", "sigma", "Workers", "Share", "ShedAbove", "During",
		"AddLatency", "ScaleLatency", "Deadline", "policy is nil",
	} {
		assert.ErrorContains(t, err, cause)
	}

	_, err = httptestutil.Storm{}.Play(t.Context(), keel.NewChain())
	assert.ErrorContains(t, err, "Traffic is not set")
	_, err = httptestutil.Storm{Traffic: httptestutil.ClosedLoop(1, 1)}.Play(t.Context(), keel.PolicyFunc(nil))
	assert.ErrorContains(t, err, "PolicyFunc")
}

func TestHeavyStormKeepsEveryCall(t *testing.T) {
	if testing.Short() {
		t.Skip("135,000 calls")
	}
	storm := httptestutil.Storm{Traffic: httptestutil.Poisson(1500, 90*sec), Origin: httptestutil.LogNormal(20*ms, 0.3)}
	report := storm.Run(t, keel.NewChain())
	assert.InEpsilon(t, 135000, report.Calls, 0.01)
	assert.Equal(t, report.Calls, report.Statuses[200])
}
