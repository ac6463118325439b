package main

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
)

func hedge() scene {
	return scene{
		name: "hedge", title: "Hedge",
		lesson: "Every third request takes 2.5s. A hedge sends a late one again, and takes the first answer.",
		chain: func(clock) keel.Chain {
			return keel.NewChain()
		},
		next: func(t clock) keel.Chain {
			return keel.NewChain(&keel.Hedge{Delay: 500 * t.Millisecond}) // with no Delay, it learns one
		},
		seconds: 15,
		play: func(ctx context.Context, s *stage) {
			s.server("api").Script(everyThirdTakes(2500 * s.Millisecond))
			plain := s.callUntil(ctx, 8*s.Second)
			s.changeChain("with Hedge")
			hedged := s.callUntil(ctx, s.end())
			s.remark("The slowest call took %.1fs without Hedge, and %.1fs with it.", slowest(plain).Seconds(), slowest(hedged).Seconds())
		},
	}
}

func everyThirdTakes(d time.Duration) http.HandlerFunc {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%3 == 0 {
			httptestutil.Delay(d, httptestutil.OK("hello")).ServeHTTP(w, r)
		}
	}
}

func slowest(calls []result) (longest time.Duration) {
	for _, c := range calls {
		longest = max(longest, c.took)
	}
	return longest
}

func failOver() scene {
	return scene{
		name: "failover", title: "Failover",
		lesson: "Calls move to the backup while the main server fails, and back once it heals.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&failover.Policy{
				Endpoints: []string{"http://main.test", "http://backup.test"},
				AvoidFor:  1750 * t.Millisecond,
			})
		},
		hosts: []string{"main", "backup"}, seconds: 14,
		play: func(ctx context.Context, s *stage) {
			callThroughOutage(ctx, s, "main", 3*s.Second, 10*s.Second)
		},
	}
}

func callThroughOutage(ctx context.Context, s *stage, host string, from, to time.Duration) {
	s.callUntil(ctx, from)
	s.cue(host + " fails")
	s.server(host).Script(httptestutil.Status(http.StatusServiceUnavailable))
	s.callUntil(ctx, to)
	s.cue("it heals")
	s.server(host).Script(httptestutil.OK("hello"))
	s.callUntil(ctx, s.end())
}

func cached() scene {
	return scene{
		name: "cache", title: "Cache",
		lesson: "An answer is reused for 2s. In an outage, the last good one stands in.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&cache.Policy{TTL: 2 * t.Second, StaleIfError: 60 * t.Second})
		},
		seconds: 15,
		play: func(ctx context.Context, s *stage) {
			callThroughOutage(ctx, s, "api", 5*s.Second, 10*s.Second)
		},
	}
}

func injectChaos() scene {
	return scene{
		name: "chaos", title: "Chaos",
		lesson: "The server is healthy. Injected faults show what the chain would absorb.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(
				&keel.Retry{Delay: 250 * t.Millisecond},
				&keel.Timeout{Headers: t.Second},
				&chaos.Policy{Rate: 0.3, Seed: 5, Fault: chaos.OneOf(
					chaos.Status(http.StatusServiceUnavailable), chaos.Reset(), chaos.Latency(10*t.Second),
				)},
			)
		},
		seconds: 14,
		play: func(ctx context.Context, s *stage) {
			var faults, absorbed int
			for _, call := range s.callUntil(ctx, s.end()) {
				faults += call.faults
				if call.mark == succeeded {
					absorbed += call.faults
				}
			}
			s.remark("The chain absorbed %d of the %d faults injected.", absorbed, faults)
		},
	}
}
