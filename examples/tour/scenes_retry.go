package main

import (
	"context"
	"net/http"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// quota is the server of the first scenes. It sends no Retry-After.
func quota(t clock) http.Handler {
	return httptestutil.Quota{Limit: 3, Window: 5 * t.Second}.Guard(httptestutil.OK("hello"))
}

func againstQuota(ctx context.Context, s *stage) {
	s.server("api").Script(quota(s.clock))
	s.callUntil(ctx, s.end())
}

func noPolicy() scene {
	return scene{
		name: "no-policy", title: "No policy",
		lesson: "The server allows 3 requests in 5s and answers the rest with 429. Calls are 0.5s " +
			"apart, so three pass and the rest fail until the window turns.",
		chain: func(clock) keel.Chain {
			return keel.NewChain()
		},
		seconds: 15, play: againstQuota,
	}
}

func retryAtOnce() scene {
	return scene{
		name: "retry-at-once", title: "Retry at once",
		lesson: "Three retries with no wait are no help. They only add to the load.",
		chain: func(clock) keel.Chain {
			return keel.NewChain(&keel.Retry{MaxAttempts: 4, Backoff: keel.Every(0)})
		},
		seconds: 15, play: againstQuota,
	}
}

func waitAndRetry() scene {
	return scene{
		name: "wait-and-retry", title: "Wait and retry",
		lesson: "Three retries, 200ms apart, still end before the trouble does.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&keel.Retry{MaxAttempts: 4, Backoff: keel.Every(200 * t.Millisecond)})
		},
		seconds: 15, play: againstQuota,
	}
}

func enoughRetries() scene {
	return scene{
		name: "enough-retries", title: "Enough retries",
		lesson: "Twenty retries, 200ms apart, outlast the window. Every call succeeds.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&keel.Retry{MaxAttempts: 21, Backoff: keel.Every(200 * t.Millisecond)})
		},
		seconds: 15, play: againstQuota,
	}
}

func forever() scene {
	return scene{
		name: "forever", title: "Forever",
		lesson: "With no limit to guess, a call ends when it succeeds or its caller cancels.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&keel.Retry{MaxAttempts: keel.Unlimited, Backoff: keel.Every(200 * t.Millisecond)})
		},
		seconds: 15,
		play: func(ctx context.Context, s *stage) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer time.AfterFunc(13600*s.Millisecond, func() {
				s.cue("cancel")
				cancel()
			}).Stop()
			againstQuota(ctx, s)
		},
	}
}

func exponential() scene {
	return scene{
		name: "exponential", title: "Exponential",
		lesson: "Waits that double get every call through too, with far fewer requests.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(&keel.Retry{MaxAttempts: 7, Delay: 200 * t.Millisecond, Multiplier: 2})
		},
		seconds: 11, play: againstQuota,
	}
}

func reauthorise() scene {
	return scene{
		name: "reauthorise", title: "Re-authorise",
		lesson: "On a 401, BeforeRetry renews the header and the second attempt passes. " +
			"Package reauth does this for many callers who share a token.",
		chain: func(clock) keel.Chain {
			return keel.NewChain(&keel.Retry{
				MaxAttempts: 2,
				When:        keel.OnStatus(http.StatusUnauthorized),
				Backoff:     keel.Every(0),
				BeforeRetry: func(next *http.Request, _ *http.Response, _ error) error {
					next.Header.Set("Authorization", "Bearer fresh")
					return nil
				},
			})
		},
		seconds: 1,
		play: func(ctx context.Context, s *stage) {
			s.server("api").Script(httptestutil.Delay(400*s.Millisecond, http.HandlerFunc(requireFreshToken)))
			s.header.Set("Authorization", "Bearer expired")
			s.call(ctx, "api")
		},
	}
}

func requireFreshToken(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer fresh" {
		w.WriteHeader(http.StatusUnauthorized)
	}
}
