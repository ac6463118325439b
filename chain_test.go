package keel_test

import (
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/cookiejar"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

// all returns a fresh one of each policy, in the usual order.
func all() []keel.Policy {
	return []keel.Policy{
		&keel.Fallback{Respond: spare},
		&keel.Timeout{Total: time.Minute},
		&keel.Retry{},
		&keel.Hedge{Delay: sec},
		&keel.RateLimit{PerSecond: 1000, FollowServer: true},
		&keel.Bulkhead{Limit: 10, Queue: 10, Adaptive: true},
		&keel.Breaker{Hold: sec},
		&keel.Timeout{Headers: 10 * sec, Idle: 10 * sec},
		keel.Middleware(func(next http.RoundTripper) http.RoundTripper { return step(next.RoundTrip) }),
		foreign,
	}
}

func TestEveryPolicyKeepsTheContract(t *testing.T) {
	for i, p := range all() {
		name, _, _ := strings.Cut(keel.NewChain(p).String(), "{")
		t.Run(name, func(t *testing.T) { sim.CheckPolicy(t, func(string) keel.Policy { return all()[i] }) })
	}
	t.Run("Standard", func(t *testing.T) { sim.CheckPolicy(t, func(string) keel.Policy { return keel.Standard() }) })
	t.Run("ForSDK", func(t *testing.T) { sim.CheckPolicy(t, func(string) keel.Policy { return keel.ForSDK() }) })
	t.Run("all", func(t *testing.T) { sim.CheckPolicy(t, func(string) keel.Policy { return keel.NewChain(all()...) }) })
}

func TestChainOrder(t *testing.T) {
	var order string
	mark := func(name string) keel.Policy {
		return keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			order += name
			return next.RoundTrip(req)
		})
	}
	policies := []keel.Policy{mark("c"), keel.NewChain(mark("d"), keel.NewChain(), mark("e"))}
	core := keel.NewChain(policies...)
	policies[0] = nil
	wide := core.Inside(mark("f"), mark("g")).Outside(mark("a"), mark("b"))
	core.Inside(mark("x"))

	get(over(t, stubOf(reply(200)), wide), api)
	get(over(t, stubOf(reply(200)), core), api)
	assert.Equal(t, "abcdefg"+"cde", order)

	base := stubOf(reply(200))
	assert.Same(t, base, over(t, base).Transport, "an empty chain is a no-op")
}

type brokenPolicy struct{ hidden error }

func (p *brokenPolicy) Wrap(http.RoundTripper) (http.RoundTripper, error) { return nil, p.hidden }

func TestChainReportsEveryProblemAtOnce(t *testing.T) {
	own := errors.New("their own problem")
	_, err := keel.NewChain(
		&keel.Retry{MaxAttempts: -2, Delay: -1, Multiplier: 0.5, MaxDelay: -1, MaxElapsed: -1, Budget: keel.Budget{Ratio: math.NaN(), PerSecond: -1}},
		keel.NewChain(
			&keel.Breaker{ConsecutiveFailures: -1, FailureRatio: 50, MinCalls: -1, Probes: -1, Window: -1, BreakFor: -1, SlowCall: -1, Hold: -1},
			nil, (*keel.Retry)(nil),
		),
		&keel.Timeout{Patient: sec}, &keel.Timeout{Total: -1, Headers: -1, Idle: -1, Patient: -1},
		&keel.Bulkhead{Queue: -1, MaxWait: -1}, &keel.Bulkhead{Limit: -1},
		&keel.RateLimit{Burst: -1, MaxWait: -2}, &keel.RateLimit{PerSecond: math.Inf(1)},
		&keel.Hedge{Delay: -1, MaxAttempts: -1, Budget: keel.Budget{Ratio: -1}},
		&keel.Fallback{},
		keel.Middleware(func(http.RoundTripper) http.RoundTripper { return nil }),
		&brokenPolicy{own}, &brokenPolicy{},
	).Client()

	require.ErrorIs(t, err, own)
	var named []string
	for line := range strings.Lines(err.Error()) {
		named = append(named, strings.Fields(line)[1])
	}
	assert.Equal(t, strings.Fields(`
		Retry.MaxAttempts Retry.Delay Retry.Multiplier Retry.MaxDelay Retry.MaxElapsed Retry.Budget.Ratio Retry.Budget.PerSecond
		Breaker.ConsecutiveFailures Breaker.FailureRatio Breaker.MinCalls Breaker.Window Breaker.BreakFor Breaker.Probes Breaker.SlowCall Breaker.Hold
		policy policy Timeout Timeout.Total Timeout.Headers Timeout.Idle Timeout.Patient
		Bulkhead.Limit Bulkhead.Queue Bulkhead.MaxWait Bulkhead.Limit
		RateLimit.PerSecond RateLimit.Burst RateLimit.MaxWait RateLimit.PerSecond
		Hedge.Delay Hedge.MaxAttempts Hedge.Budget.Ratio Fallback.Respond Middleware own keel_test.brokenPolicy.Wrap`), named)
	assert.ErrorContains(t, err, "keel: Breaker.FailureRatio is 50, but must be from 0 to 1")
	assert.ErrorContains(t, err, "keel: policy 3 of the chain (Retry) is nil")
}

func TestPolicyAloneHandlesNil(t *testing.T) {
	for _, p := range []keel.Policy{keel.PolicyFunc(nil), keel.Middleware(nil)} {
		_, err := p.Wrap(stubOf())
		require.ErrorContains(t, err, "is nil")
	}
	for _, p := range all() {
		p = keel.NewChain(p)
		for _, base := range []http.RoundTripper{nil, (*http.Transport)(nil)} {
			transport, err := p.Wrap(base)
			require.NoError(t, err)
			assert.IsType(t, new(http.Transport), unwrapped(transport), "a nil base means NewTransport")
		}
	}
}

// unwrapped walks down to the base as client-go does.
func unwrapped(transport http.RoundTripper) http.RoundTripper {
	for {
		wrapper, ok := transport.(interface{ WrappedRoundTripper() http.RoundTripper })
		if !ok {
			return transport
		}
		transport = wrapper.WrappedRoundTripper()
	}
}

type barePolicy struct{ Header string }

func (*barePolicy) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	return step(next.RoundTrip), nil
}

type countingBase struct {
	http.RoundTripper
	closes int
}

func (b *countingBase) CloseIdleConnections() { b.closes++ }

func TestChainReachesItsBasePastAnyLayer(t *testing.T) {
	base := &countingBase{RoundTripper: stubOf(reply(200))}
	client, _ := observed(t, base, append(all(), &barePolicy{})...)
	client.CloseIdleConnections()
	assert.Equal(t, 1, base.closes)
	assert.Same(t, base, unwrapped(client.Transport))
}

func TestChainRepairsWhatABaseReturns(t *testing.T) {
	for _, p := range all() {
		roundTrip := func(resp *http.Response, err error) (*http.Response, error) {
			base := step(func(*http.Request) (*http.Response, error) { return resp, err })
			return over(t, base, p).Transport.RoundTrip(request(t.Context(), "POST", api, nil))
		}
		resp, err := roundTrip(&http.Response{StatusCode: http.StatusOK}, nil)
		require.NoError(t, err)
		assert.NotNil(t, resp.Header)
		assert.NotNil(t, resp.Request)
		require.NoError(t, resp.Body.Close())

		_, err = roundTrip(nil, nil)
		require.ErrorContains(t, err, "neither a response nor an error")
		_, err = roundTrip(&http.Response{StatusCode: http.StatusOK, ContentLength: 5}, nil)
		require.ErrorContains(t, err, "nil Body")

		body := tracked("")
		resp, err = roundTrip(&http.Response{Body: body}, errReset)
		require.ErrorIs(t, err, errReset)
		assert.Nil(t, resp)
		assert.True(t, body.closed.Load())
	}
}

func TestSettingsAreFrozenWhenBuilt(t *testing.T) {
	base, retry := stubOf(reply(503)), atOnce(2)
	client := over(t, base, retry)
	retry.MaxAttempts = 9
	get(client, api)
	assert.Equal(t, 2, base.count())
}

func TestChainString(t *testing.T) {
	assert.Equal(t, `Retry{MaxAttempts: 5, Delay: 40ms, Multiplier: 4, MaxDelay: 30s, MaxElapsed: 30s, Budget: {Ratio: 0.2, PerSecond: 10}}
Breaker{ConsecutiveFailures: 20, FailureRatio: 0.5, MinCalls: 50, Window: 30s, BreakFor: 1s, Probes: 1, Hold: 5s}
Timeout{Headers: 10s, Idle: 1m0s, Patient: 5m0s}`, keel.Standard().String())

	assert.Equal(t, `Retry{Name: "a", MaxAttempts: Unlimited, MaxDelay: 30s, Backoff: custom, Budget: {Off: true}}
RateLimit{PerSecond: 2.5, Burst: 2, MaxWait: NoWait}
Hedge{MaxAttempts: 3, Budget: {Ratio: 0.1}}
Bulkhead{Limit: 4}
Fallback{Respond: custom}
PolicyFunc`, keel.NewChain(
		&keel.Retry{Name: "a", MaxAttempts: keel.Unlimited, Backoff: keel.Every(0), Budget: keel.Budget{Off: true}},
		keel.NewChain(&keel.RateLimit{PerSecond: 2.5, MaxWait: keel.NoWait}, &keel.Hedge{}),
		&keel.Bulkhead{Limit: 4}, &keel.Fallback{Respond: spare}, foreign,
	).String())
	assert.Equal(t, "(no policies)", keel.Chain{}.String())
}

func TestTune(t *testing.T) {
	breaker := &keel.Breaker{Hold: sec}
	original := keel.NewChain(keel.NewChain(breaker), &keel.Timeout{Headers: sec}, &barePolicy{})
	before := original.String()
	tuned := original.Tune(&keel.Breaker{ConsecutiveFailures: 1}, &keel.Timeout{Total: 2 * sec}, &barePolicy{"x"})
	assert.Equal(t, "Breaker{ConsecutiveFailures: 1, BreakFor: 1s, Probes: 1, Hold: 1s}\nTimeout{Total: 2s, Headers: 1s}\nkeel_test.barePolicy", tuned.String())
	assert.Equal(t, before, original.String())
	breaker.Isolate()
	require.NoError(t, get(over(t, stubOf(reply(200)), tuned), api).err, "the copy has its own state")

	for want, chain := range map[string]keel.Chain{
		"cannot tune Hedge: the chain has 0":   original.Tune(&keel.Hedge{}),
		"cannot tune Timeout: the chain has 2": original.Outside(&keel.Timeout{Total: sec}).Tune(&keel.Timeout{Idle: sec}),
		"it is nil":                            keel.NewChain(original.Tune(nil)),
		"cannot tune Chain":                    original.Tune(original),
		"exported settings":                    keel.NewChain(&brokenPolicy{}).Tune(&brokenPolicy{}),
		"Timeout.Idle":                         original.Tune(&keel.Timeout{Idle: -1}),
	} {
		_, err := chain.Client()
		assert.ErrorContains(t, err, want)
	}
}

func TestNewClient(t *testing.T) {
	server := sim.NewServer(t, sim.Status(503), sim.OK("fine"))
	client := keel.NewClient()
	defer client.CloseIdleConnections()
	assert.Equal(t, "fine", get(client, server.URL).body)
	assert.Zero(t, client.Timeout)

	base := unwrapped(client.Transport).(*http.Transport)
	assert.GreaterOrEqual(t, base.MaxIdleConnsPerHost, 128)
	assert.Positive(t, base.HTTP2.SendPingTimeout)
	assert.True(t, base.ForceAttemptHTTP2)
}

func TestWrapClientAndWrapDoerKeepTheClientsRules(t *testing.T) {
	for name, wrap := range map[string]func(keel.Chain, *http.Client) (keel.Doer, error){
		"WrapClient": func(c keel.Chain, client *http.Client) (keel.Doer, error) { return c.WrapClient(client) },
		"WrapDoer":   func(c keel.Chain, client *http.Client) (keel.Doer, error) { return c.WrapDoer(client) },
	} {
		t.Run(name, func(t *testing.T) {
			server := sim.NewServer(t, sim.OK("").Header("Set-Cookie", "a=1"), sim.Status(503), sim.Status(302).Header("Location", "/elsewhere"))
			jar, err := cookiejar.New(nil)
			require.NoError(t, err)
			base := &countingBase{RoundTripper: server.Transport()}
			own := &http.Client{Transport: base, Jar: jar, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

			client, err := wrap(keel.NewChain(atOnce(2)), own)
			require.NoError(t, err)
			get(client, server.URL)
			assert.Equal(t, 302, get(client, server.URL).status)
			assert.Equal(t, "a=1", server.Requests()[2].Header.Get("Cookie"))
			assert.Same(t, base, own.Transport)
			client.(interface{ CloseIdleConnections() }).CloseIdleConnections()
			assert.Equal(t, 1, base.closes)

			_, err = wrap(keel.NewChain(&keel.Timeout{}), own)
			require.Error(t, err)
		})
	}
	_, err := keel.Standard().WrapDoer(nil)
	require.ErrorContains(t, err, "nil")
}

func TestWrapDoerDoesNotRepeatAPostThatWasRedirected(t *testing.T) {
	server := sim.NewServer(t, sim.Status(303).Header("Location", "/receipt"), sim.Status(429))
	assert.Equal(t, 429, post(must(keel.NewChain(atOnce(3)).WrapDoer(server.Client())), server.URL, "pay").status)
	assert.Equal(t, 2, server.Count())
}

func TestChainUnderReverseProxy(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		backend := cfg.NewServer(t, sim.Status(503), sim.Status(200).Trailer("Checksum", "abc"), sim.Status(500).Body("kept"), sim.Upgrade())
		target, err := url.Parse(backend.URL)
		require.NoError(t, err)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = over(t, backend.Transport(), all()...).Transport
		front := cfg.NewServer(t, proxy)

		assert.Equal(t, "abc", get(front.Client(), front.URL).resp.Trailer.Get("Checksum"))
		assert.Equal(t, "kept", post(front.Client(), front.URL, "data").body)
		if cfg.HTTP2 {
			return
		}
		resp, err := front.Client().Do(request(t.Context(), "GET", front.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = resp.Body.(io.Writer).Write([]byte("ping"))
		require.NoError(t, err)
		assert.Equal(t, "ping", string(must(io.ReadAll(io.LimitReader(resp.Body, 4)))))
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
