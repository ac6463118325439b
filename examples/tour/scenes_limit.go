package main

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func timeout() scene {
	return scene{
		name: "timeout", title: "Timeout",
		lesson: "This server never answers. After 2s the caller gets the fallback.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(
				&keel.Fallback{Respond: keel.Static(http.StatusOK, "text/plain", "please try again later")},
				&keel.Timeout{Total: 2 * t.Second},
			)
		},
		seconds: 7,
		play: func(ctx context.Context, s *stage) {
			s.server("api").Script(httptestutil.Hang())
			s.callUntil(ctx, s.end())
		},
	}
}

func bulkheads() scene {
	return scene{
		name: "bulkheads", title: "Bulkheads",
		lesson: "Calls to a hanging service take all 8 shared slots, and a good service starves. " +
			"With 4 slots each, it does not.",
		chain: func(clock) keel.Chain {
			return keel.NewChain(&keel.Bulkhead{Limit: 8, Key: func(*http.Request) string { return "shared" }})
		},
		next: func(clock) keel.Chain {
			return keel.NewChain(&keel.Bulkhead{Limit: 4}) // for each host, by default
		},
		hosts: []string{"good", "hanging"}, seconds: 14,
		play: func(ctx context.Context, s *stage) {
			s.server("hanging").Script(httptestutil.Hang())
			s.cue("8 shared")
			callBoth(ctx, s, 7*s.Second)
			s.changeChain("4 each")
			callBoth(ctx, s, s.end())
		},
	}
}

// callBoth calls both services until end, and then gives up on the calls that hang.
func callBoth(ctx context.Context, s *stage, end time.Duration) {
	var hanging sync.WaitGroup
	defer hanging.Wait()
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	s.repeatUntil(ctx, end, func() {
		s.call(ctx, "good")
		hanging.Go(func() { s.call(ctx, "hanging") })
	})
}

func rateLimit() scene {
	return scene{
		name: "rate-limit", title: "Rate limit",
		lesson: "Back at the server that allows 3 requests in 5s, calls wait their turn on our side. " +
			"Only one on the very edge of a window can still meet a 429.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&keel.RateLimit{PerSecond: 3 / (5 * t.Second).Seconds(), Burst: 1})
		},
		seconds: 15, play: againstQuota,
	}
}
