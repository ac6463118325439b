package keel_test

import (
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

// says returns a chain that answers every call with text.
func says(text string) keel.Chain {
	return keel.NewChain(&keel.Fallback{When: always, Respond: keel.Static(200, "", text)})
}

func only(policies ...keel.Policy) keel.Routes { return keel.Routes{"*": keel.NewChain(policies...)} }

func TestRegistryPicksTheMostSpecificRoute(t *testing.T) {
	routes := keel.Routes{}
	for _, name := range []string{"API.test", "api.test:8443", "*.test", "*.eu.test", "*.eu.test:80", "*:9", "[::1]:81", "::1", "dotted.org."} {
		routes[name] = says(name)
	}
	reg := must(keel.NewRegistry(stubOf(reply(200)), routes))
	for url, want := range map[string]string{
		"https://api.test/x": "API.test", "http://Api.Test.:80": "API.test", "ws://api.test": "API.test",
		"https://api.test:8443": "api.test:8443", "ws://api.test:8443": "api.test:8443",
		"https://v2.api.test": "*.test", "https://eu.test": "*.test",
		"https://a.b.eu.test": "*.eu.test", "http://a.eu.test": "*.eu.test:80",
		"http://[::1]:81": "[::1]:81", "http://[::1]": "::1", "http://dotted.org": "dotted.org.", "http://other:9": "*:9",
		"https://" + strings.Repeat("a.", 1<<20) + "eu.test": "*.eu.test", "https://xeu.test": "*.test",
		"https://test": "body", "https://nottest": "body", "https://api.test.org": "body",
	} {
		assert.Equal(t, want, get(reg.Client(), url).body, "%.40s", url)
	}
	routes["*"] = says("*")
	require.NoError(t, reg.Update(routes))
	assert.Equal(t, "*", get(reg.Client(), "https://test").body)
}

func TestRegistryUpdateIsAllOrNothing(t *testing.T) {
	reg := must(keel.NewRegistry(stubOf(reply(200)), keel.Routes{"*": says("old")}))
	bad := keel.Routes{"*": says("new"), "a.test": keel.NewChain(&keel.Timeout{}), "A.test": {}}
	for _, name := range []string{"", " a", "https://b.test", "b.test/v1", "b.test:0", "b.test:http", ":80", "a*.test", "*test", "*.*.test", "a]b", "a:b:c"} {
		bad[name] = keel.Chain{}
	}
	err := reg.Update(bad)
	for name := range bad {
		if name != "*" {
			require.ErrorContains(t, err, strconv.Quote(name))
		}
	}
	require.ErrorContains(t, err, "Timeout needs")
	assert.Equal(t, "old", get(reg.Client(), api).body)

	_, err = keel.NewRegistry(nil, bad)
	require.Error(t, err)
}

func TestNamedClientFollowsItsRoute(t *testing.T) {
	base := &countingBase{RoundTripper: stubOf(reply(200))}
	reg := must(keel.NewRegistry(base, keel.Routes{"payments": says("1"), "*": says("any")}))
	_, err := reg.Named("paymnts")
	require.ErrorContains(t, err, `"paymnts"`)

	named := must(reg.Named("payments"))
	assert.Equal(t, "1", get(named, api).body)
	require.NoError(t, reg.Update(keel.Routes{"payments": says("2")}))
	assert.Equal(t, "2", get(named, api).body)
	require.NoError(t, reg.Update(nil))
	assert.Equal(t, "2", get(named, api).body, "no call fails, or loses its policies, because of an update")
	require.NoError(t, reg.Update(keel.Routes{"Payments": says("3")}))
	assert.Equal(t, "3", get(named, api).body)

	for i, client := range []*http.Client{named, reg.Client()} {
		client.CloseIdleConnections()
		assert.Equal(t, i+1, base.closes)
		assert.Same(t, base, unwrapped(client.Transport))
	}
}

func TestCircuitsOutliveAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Minute}
		reg := must(keel.NewRegistry(stubOf(reply(503), reply(200)), only(first)))
		client := reg.Client()
		get(client, api)
		first.Isolate("https://isolated.test")

		events := new(sim.Recorder)
		var latest *keel.Breaker
		for range 3 {
			latest = &keel.Breaker{ConsecutiveFailures: 5}
			require.NoError(t, reg.Update(keel.Routes{"*": keel.NewChain(&keel.Timeout{Total: sec}, keel.NewChain(latest)).Observe(events.Observe)}))
		}
		require.ErrorIs(t, get(client, api).err, keel.ErrCircuitOpen)
		assert.Equal(t, map[string]keel.State{apiKey: keel.Open, "https://isolated.test:443": keel.Isolated}, latest.States())

		first.Reset()
		require.NoError(t, get(client, "https://isolated.test").err, "the old pointer still controls the state")
		assert.Equal(t, 2, events.Count(keel.CircuitChanged), "and the new chain hears of it")
		assert.Equal(t, "*", events.Events()[0].Route)
	})
}

func TestStateGoesToThePolicyWithTheSameNameOrRank(t *testing.T) {
	marked := func(name, mark string) *keel.Breaker {
		b := &keel.Breaker{Name: name}
		b.Isolate("https://" + mark)
		return b
	}
	markOf := func(b *keel.Breaker) (mark string) {
		for key := range b.States() {
			mark = must(url.Parse(key)).Hostname()
		}
		return mark
	}
	reg := must(keel.NewRegistry(nil, keel.Routes{"r": keel.NewChain(marked("", "first"), marked("a", "a"), marked("", "second"), marked("b", "b"))}))

	b, first, c, second, third, elsewhere := &keel.Breaker{Name: "b"}, &keel.Breaker{}, &keel.Breaker{Name: "c"}, &keel.Breaker{}, &keel.Breaker{}, &keel.Breaker{}
	require.NoError(t, reg.Update(keel.Routes{"r": keel.NewChain(b, first, c, second, third), "s": keel.NewChain(elsewhere)}))
	require.NoError(t, reg.Update(keel.Routes{"r": keel.NewChain(third, second, first)}), "policies that only move keep their own")
	assert.Equal(t, []string{"b", "first", "", "second", "", ""},
		[]string{markOf(b), markOf(first), markOf(c), markOf(second), markOf(third), markOf(elsewhere)})
}

type uncomparable func(http.RoundTripper) (http.RoundTripper, error)

func (wrap uncomparable) Wrap(next http.RoundTripper) (http.RoundTripper, error) { return wrap(next) }

func TestAPolicyThatRoutesShareKeepsItsStateAndShowsEachKeyOnce(t *testing.T) {
	routesWith := func(shared keel.Policy) keel.Routes {
		return keel.Routes{
			"a.test": keel.NewChain(shared), "*.b.test": keel.NewChain(shared, shared), "payments": keel.NewChain(shared),
			"c.test": keel.NewChain(uncomparable(new(keel.Breaker).Wrap)),
		}
	}
	limit := func() keel.Policy { return &keel.RateLimit{FollowServer: true} }
	reg := must(keel.NewRegistry(stubOf(reply(200)), routesWith(limit())))
	get(reg.Client(), "https://a.test")
	get(reg.Client(), "https://user:pw@x.b.test")
	get(must(reg.Named("payments")), "https://c.test")
	require.NoError(t, reg.Update(routesWith(limit())))
	get(reg.Client(), "https://c.test")

	listed := map[string][]string{}
	for _, status := range reg.Status() {
		for _, key := range status.Keys {
			origin, _, _ := strings.Cut(key.Key, " ")
			listed[status.Route] = append(listed[status.Route], key.Policy+" "+origin)
		}
	}
	assert.Equal(t, map[string][]string{
		"*.b.test": {"ratelimit https://c.test:443", "ratelimit https://x.b.test:443"},
		"a.test":   {"ratelimit https://a.test:443"},
		"c.test":   {"breaker https://c.test:443"},
	}, listed)
}

func TestBulkheadDrainsOrFillsAfterAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := must(keel.NewRegistry(stubOf(reply(200)), only(&keel.Bulkhead{Limit: 3, Queue: 5})))
		slots := func() keel.SlotStatus {
			synctest.Wait()
			return *reg.Status()[0].Keys[0].Slots
		}
		var held []*http.Response
		for range 3 {
			held = append(held, open(t.Context(), t, reg.Client(), api))
		}
		for range 2 {
			go func() { _, _ = reg.Client().Do(request(t.Context(), "GET", api, nil)) }()
		}
		assert.Equal(t, keel.SlotStatus{InFlight: 3, Queued: 2, Limit: 3}, slots())

		require.NoError(t, reg.Update(only(&keel.Bulkhead{Limit: 1})))
		_, _ = held[0].Body.Close(), held[1].Body.Close()
		assert.Equal(t, keel.SlotStatus{InFlight: 1, Queued: 2, Limit: 1}, slots())

		require.NoError(t, reg.Update(only(&keel.Bulkhead{Limit: 4})))
		assert.Equal(t, keel.SlotStatus{InFlight: 3, Limit: 4}, slots())
	})
}

func TestTokensBudgetsAndWhatWasLearnedOutliveAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes := func(perSecond float64) keel.Routes {
			return only(atOnce(3), &keel.Hedge{Delay: ms}, &keel.RateLimit{Name: "quota", PerSecond: perSecond, Burst: 10, FollowServer: true}, &keel.Breaker{})
		}
		last := reply(503, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "20")
		reg := must(keel.NewRegistry(stubOf(after(2*ms, reply(503)), reply(503), reply(503), last), routes(1e-9)))
		getWith(keel.WithOverride(t.Context(), keel.Override{MaxAttempts: 2}), reg.Client(), api)
		get(reg.Client(), api, "Amz-Sdk-Request", "attempt=1")
		require.NoError(t, reg.Update(routes(5)))

		status := reg.Status()
		require.Len(t, status, 1)
		assert.Len(t, status[0].Policies, 4)
		assert.InDelta(t, 6, status[0].Keys[2].Rate.Available, 1e-6)
		status[0].Keys[2].Rate.Available = 6
		assert.JSONEq(t, `[
			{"policy": "retry", "key": "https://api.test:443", "budget": {"balance": 99.2, "max": 100}},
			{"policy": "hedge", "key": "https://api.test:443", "budget": {"balance": 19.1, "max": 20}},
			{"policy": "ratelimit", "name": "quota", "key": "https://api.test:443",
				"rate": {"learned": false, "per_second": 5, "available": 6, "waiting": 0, "paused_for_ns": 0}},
			{"policy": "ratelimit", "name": "quota", "key": "https://api.test:443",
				"rate": {"learned": true, "per_second": 0, "available": 0, "waiting": 0, "paused_for_ns": 20000000000}},
			{"policy": "breaker", "key": "https://api.test:443", "circuit": {"state": "closed"}}
		]`, string(must(json.Marshal(status[0].Keys))))
	})
}

func TestWaiterGetsTheNewRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := must(keel.NewRegistry(stubOf(reply(200)), only(&keel.RateLimit{PerSecond: 0.1})))
		get(reg.Client(), api)
		waiting := inBackground(func() outcome { return get(reg.Client(), api) })
		synctest.Wait()
		require.NoError(t, reg.Update(only(&keel.RateLimit{PerSecond: 10})))
		assert.Equal(t, 100*ms, (<-waiting).took)
	})
}

func TestAnUpdateChangesTheBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes := func(burst int) keel.Routes {
			return only(&keel.RateLimit{PerSecond: 1, Burst: burst, MaxWait: keel.NoWait})
		}
		reg := must(keel.NewRegistry(stubOf(reply(200)), routes(5)))
		get(reg.Client(), api)
		for _, burst := range []int{2, 9} {
			require.NoError(t, reg.Update(routes(burst)))
			time.Sleep(time.Minute)
			for range burst {
				require.NoError(t, get(reg.Client(), api).err)
			}
			require.ErrorIs(t, get(reg.Client(), api).err, keel.ErrRateLimited)
		}
	})
}

func TestThousandUpdatesUnderLoad(t *testing.T) {
	sim.EachProtocol(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.OK("fine"))
		routes := func(i int) keel.Routes {
			return only(&keel.Hedge{}, &keel.RateLimit{PerSecond: float64(1e5 + i), FollowServer: i%3 == 0},
				&keel.Bulkhead{Limit: 1 + i%5, Queue: 100, Adaptive: i%2 == 0}, keel.Standard())
		}
		reg := must(keel.NewRegistry(server.Transport(), routes(0)))

		var done atomic.Bool
		var callers sync.WaitGroup
		progress := make(chan struct{}, 1)
		for _, client := range []*http.Client{reg.Client(), reg.Client(), must(reg.Named("*")), must(reg.Named("*"))} {
			callers.Go(func() {
				for !done.Load() {
					assert.NoError(t, getWith(t.Context(), client, server.URL).err)
					select {
					case progress <- struct{}{}:
					default:
					}
				}
			})
		}
		for i := range 1000 {
			<-progress
			require.NoError(t, reg.Update(routes(i)))
			reg.Status()
		}
		done.Store(true)
		callers.Wait()

		assert.EventuallyWithT(t, func(t *assert.CollectT) { // the losers of hedges end in their own time
			for _, row := range reg.Status()[0].Keys {
				if row.Slots != nil {
					assert.Zero(t, row.Slots.InFlight+row.Slots.Queued)
				}
			}
		}, 10*sec, ms)
	})
}

var hosts = flag.Int("hosts", 60_000, "how many distinct hosts TestEndlessHostsStayBounded calls")

func TestEndlessHostsStayBounded(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	breaker := &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour}
	base := step(func(req *http.Request) (*http.Response, error) {
		if req.URL.Host[0] < '5' { // half of all hosts fail
			return nil, errReset
		}
		return reply(200)(req)
	})
	reg := must(keel.NewRegistry(base, only(
		&keel.Retry{MaxAttempts: 2, Backoff: keel.Every(0)}, &keel.RateLimit{PerSecond: 100, FollowServer: true},
		&keel.Bulkhead{Limit: 1, Adaptive: true}, breaker,
	)))
	client := reg.Client()
	get(client, "https://0.busy")
	breaker.Isolate("https://isolated")
	open(t.Context(), t, client, "https://streaming")

	before := heap()
	req := request(t.Context(), "GET", api, nil)
	for i := range *hosts {
		req.URL = &url.URL{Scheme: "https", Host: strconv.Itoa(i%10) + "-" + strconv.Itoa(i) + ".test"}
		if resp, err := reg.RoundTrip(req); err == nil {
			_ = resp.Body.Close()
		}
		if i%10_000 == 0 && !errors.Is(get(client, "https://0.busy").err, keel.ErrCircuitOpen) {
			t.Fatalf("the busy host's open circuit was forgotten after %d others", i)
		}
	}
	grown := heap() - before
	t.Logf("%d hosts: %d MiB", *hosts, grown>>20)
	assert.Less(t, grown, 64<<20)
	require.ErrorIs(t, get(client, "https://isolated").err, keel.ErrCircuitOpen)
	require.ErrorIs(t, get(client, "https://streaming").err, keel.ErrBulkheadFull)
}
