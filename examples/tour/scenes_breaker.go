package main

import (
	"net/http"

	"github.com/keel/keel"
)

// failed counts any status but 2xx as a failure. Left to itself, a Breaker does
// not hold a 429 against the server.
func failed(_ *http.Request, resp *http.Response, err error) bool {
	return err != nil || resp.StatusCode/100 != 2
}

func breaker() scene {
	return scene{
		name: "breaker", title: "Breaker",
		lesson: "Four failures in a row open the circuit, and end even endless retries. For 3s calls " +
			"are refused and nothing is sent. Then a probe passes, and it closes.",
		chain: func(t clock) keel.Chain {
			return keel.NewChain(
				&keel.Retry{MaxAttempts: keel.Unlimited, Backoff: keel.Every(200 * t.Millisecond)},
				&keel.Breaker{ConsecutiveFailures: 4, BreakFor: 3 * t.Second, When: failed},
			)
		},
		seconds: 11, play: againstQuota,
	}
}

func wrap() scene {
	return scene{
		name: "wrap", title: "Wrap",
		lesson: "A chain is a policy, so chains nest. Two, one in the other, do the same.",
		chain: func(t clock) keel.Chain {
			guarded := keel.NewChain(&keel.Breaker{ConsecutiveFailures: 4, BreakFor: 3 * t.Second, When: failed})
			patient := keel.NewChain(&keel.Retry{MaxAttempts: keel.Unlimited, Backoff: keel.Every(200 * t.Millisecond)})
			return keel.NewChain(patient, guarded)
		},
		seconds: 11, play: againstQuota,
	}
}

func fallbacks() scene {
	return scene{
		name: "fallbacks", title: "Fallbacks",
		lesson: "One fallback for an open circuit, one for the rest: no call sees an error.",
		chain: func(t clock) keel.Chain {
			return breaker().chain(t).Outside(
				&keel.Fallback{
					When:    failed,
					Respond: keel.Static(http.StatusOK, "text/plain", "please try again later (any error)"),
				},
				&keel.Fallback{
					When:    keel.OnError(keel.ErrCircuitOpen),
					Respond: keel.Static(http.StatusOK, "text/plain", "please try again later (circuit open)"),
				},
			)
		},
		seconds: 11, play: againstQuota,
	}
}
