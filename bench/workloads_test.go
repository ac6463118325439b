package bench

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/fallback"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/gregjones/httpcache"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
)

// A costTable is workloads that are measured alike, under each of some contexts.
type costTable struct {
	name      string
	peers     []string
	contexts  []contextKind
	workloads func() []workload // with fresh state
}

// A workload is one kind of call, and each library's way to protect it.
type workload struct {
	name  string
	keel  keel.Policy
	peers []keel.Policy // in the table's order; those that lack the feature come last and are left out

	base    func() http.RoundTripper // nil: the stub, whose own cost is then taken off
	hosts   []string                 // called in turn; nil: one
	post    bool
	callers int  // zero: one
	refused bool // every call after the first must fail, in place of none
}

func costTables() []costTable {
	both, usual := []string{failsafeName, retryableName}, []contextKind{background, perCall}
	return []costTable{
		{"stacks", both, []contextKind{background, shared, perCall}, stacks},
		{"calls", both, usual, otherCalls},
		{"refusals", both[:1], usual, refusals},
		{"routing", nil, usual[:1], routing},
		{"cache", []string{"httpcache"}, usual, cacheHits},
	}
}

func peers(policies ...keel.Policy) []keel.Policy { return policies }

func plainRetry() failsafePolicy    { return failsafehttp.NewRetryPolicyBuilder().Build() }
func plainBulkhead() failsafePolicy { return bulkhead.New[response](100) }
func plainBreaker() failsafePolicy {
	return circuitbreaker.NewBuilder[response]().HandleIf(failed).Build()
}

func plainRetryable() decorator   { return retryableOf(func(*retryablehttp.Client) {}) }
func failsafeStandard() decorator { return failsafeOf(plainRetry, plainBreaker, attemptTimeout) }

func stacks() []workload {
	return []workload{
		{name: "Retry", keel: &keel.Retry{}, peers: peers(failsafeOf(plainRetry), plainRetryable())},
		{name: "Breaker", keel: &keel.Breaker{}, peers: peers(failsafeOf(plainBreaker))},
		{name: "Bulkhead", keel: &keel.Bulkhead{Limit: 100}, peers: peers(failsafeOf(plainBulkhead))},
		{name: "Timeout (total)", keel: &keel.Timeout{Total: 10 * sec}, peers: peers(failsafeOf(attemptTimeout))},
		{name: "Timeout (headers)", keel: &keel.Timeout{Headers: 10 * sec}, peers: peers(failsafeOf(attemptTimeout))},
		{name: "Retry, Breaker, Timeout", peers: peers(failsafeStandard()),
			keel: keel.NewChain(&keel.Retry{}, &keel.Breaker{}, &keel.Timeout{Total: 10 * sec})},
		{name: "Timeout, Retry, Bulkhead, Breaker, Timeout",
			keel: keel.NewChain(&keel.Timeout{Total: time.Minute}, &keel.Retry{}, &keel.Bulkhead{Limit: 100},
				&keel.Breaker{}, &keel.Timeout{Headers: 10 * sec}),
			peers: peers(failsafeOf(attemptTimeout, plainRetry, plainBulkhead, plainBreaker, attemptTimeout))},
	}
}

func otherCalls() []workload {
	const ample = 1e9 // calls a second
	listened := decorator(func(next http.RoundTripper) http.RoundTripper {
		executor := failsafe.With(made(plainRetry, plainBreaker, attemptTimeout)...)
		return failsafehttp.NewRoundTripperWithExecutor(next, executor.OnDone(func(failsafe.ExecutionDoneEvent[response]) {}))
	})
	return []workload{
		{name: "Standard", keel: keel.Standard(), peers: peers(failsafeStandard())},
		{name: "Standard, parallel callers", callers: 4 * runtime.GOMAXPROCS(0), keel: keel.Standard(), peers: peers(failsafeStandard())},
		{name: "Standard, 10,000 hosts", hosts: numbered("api%d.example.com", 10_000), keel: keel.Standard(), peers: peers(byHost(failsafeStandard()))},
		{name: "Standard, observed", keel: keel.Standard().Observe(func(context.Context, keel.Event) {}), peers: peers(listened)},
		{name: "Standard, 1 KiB POST", post: true, keel: keel.Standard(), peers: peers(failsafeStandard())},
		{name: "Retry, 1 KiB POST", post: true, keel: &keel.Retry{}, peers: peers(failsafeOf(plainRetry), plainRetryable())},
		{name: "Hedge that never fires", keel: &keel.Hedge{Delay: time.Minute},
			peers: peers(failsafeOf(func() failsafePolicy { return hedgepolicy.NewWithDelay[response](time.Minute) }))},
		{name: "RateLimit", keel: &keel.RateLimit{PerSecond: ample},
			peers: peers(failsafeOf(func() failsafePolicy { return ratelimiter.NewBursty[response](ample, sec) }))},
		{name: "Fallback", keel: &keel.Fallback{Respond: keel.Static(http.StatusOK, "text/plain", "later")},
			peers: peers(failsafeOf(func() failsafePolicy {
				return fallback.NewBuilderWithResult(&http.Response{Body: http.NoBody}).HandleIf(failed).Build()
			}))},
		{name: "Adaptive bulkhead", keel: &keel.Bulkhead{Adaptive: true},
			peers: peers(failsafeOf(func() failsafePolicy { return adaptivelimiter.NewBuilder[response]().Build() }))},
	}
}

// byHost gives each host its own policies, as a user of failsafe-go has to.
func byHost(build decorator) decorator {
	return func(next http.RoundTripper) http.RoundTripper {
		var hosts sync.Map
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			transport, ok := hosts.Load(req.URL.Host)
			if !ok {
				transport, _ = hosts.LoadOrStore(req.URL.Host, build(next))
			}
			return transport.(http.RoundTripper).RoundTrip(req)
		})
	}
}

// In each of these the first call uses up all that the policy allows.
func refusals() []workload {
	return []workload{
		{name: "Circuit open", refused: true, base: answeringOnce(http.StatusServiceUnavailable),
			keel: &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour},
			peers: peers(failsafeOf(func() failsafePolicy {
				return circuitbreaker.NewBuilder[response]().HandleIf(failed).WithDelay(time.Hour).Build()
			}))},
		{name: "Bulkhead full", refused: true, base: answeringOnce(http.StatusOK),
			keel: &keel.Bulkhead{Limit: 1},
			peers: peers(failsafeOf(func() failsafePolicy {
				full := bulkhead.New[response](1)
				full.TryAcquirePermit() // an open body does not hold one
				return full
			}))},
		{name: "Rate limited", refused: true, base: answeringOnce(http.StatusOK),
			keel:  &keel.RateLimit{PerSecond: 1 / time.Hour.Seconds(), MaxWait: keel.NoWait},
			peers: peers(failsafeOf(func() failsafePolicy { return ratelimiter.NewBursty[response](1, time.Hour) }))},
	}
}

func routing() []workload {
	var all []workload
	for _, kind := range []struct{ name, route, host string }{
		{"exact hosts", "api%d.example.com", "api%d.example.com"},
		{"wildcards", "*.zone%d.example.com", "api.zone%d.example.com"},
	} {
		for _, size := range []struct {
			name           string
			routes, called int
		}{{"10 %s, all called", 10, 10}, {"10,000 %s, 10 called", 10_000, 10}, {"10,000 %s, all called", 10_000, 10_000}} {
			all = append(all, workload{
				name: fmt.Sprintf(size.name, kind.name), hosts: numbered(kind.host, size.called),
				keel: registryOf(numbered(kind.route, size.routes)),
			})
		}
	}
	return all
}

// registryOf is a registry with an empty chain on each of these routes. It fails a
// call that matches none, which would otherwise pass for a fast one.
type registryOf []string

func (names registryOf) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	routes := keel.Routes{"*": keel.NewChain(keel.PolicyFunc(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		return nil, fmt.Errorf("no route for %s", req.URL.Host)
	}))}
	for _, name := range names {
		routes[name] = keel.NewChain()
	}
	return keel.NewRegistry(next, routes)
}

func cacheHits() []workload {
	return []workload{{
		name: "1 KiB hit", base: answeringOnce(http.StatusOK), keel: &cache.Policy{},
		peers: peers(decorator(func(next http.RoundTripper) http.RoundTripper {
			transport := httpcache.NewMemoryCacheTransport()
			transport.Transport = next
			return transport
		})),
	}}
}

func numbered(format string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf(format, i)
	}
	return names
}
