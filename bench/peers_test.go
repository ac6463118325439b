package bench

import (
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"
)

const keelName, failsafeName, retryableName = "keel", "failsafe-go", "go-retryablehttp"

type (
	response       = *http.Response
	failsafePolicy = failsafe.Policy[response]
)

// A decorator is a keel.Policy that, unlike keel.Middleware, puts nothing of
// keel's around a peer.
type decorator func(next http.RoundTripper) http.RoundTripper

func (d decorator) Wrap(next http.RoundTripper) (http.RoundTripper, error) { return d(next), nil }

// failsafeOf stacks fresh policies, outermost first. They are made late, since in a
// storm they must be born on its clock.
func failsafeOf(makers ...func() failsafePolicy) decorator {
	return func(next http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(next, made(makers...)...)
	}
}

func made(makers ...func() failsafePolicy) []failsafePolicy {
	var policies []failsafePolicy
	for _, maker := range makers {
		policies = append(policies, maker())
	}
	return policies
}

// retryableOf returns go-retryablehttp with its logging off, and then adjusted.
func retryableOf(adjust func(*retryablehttp.Client)) decorator {
	return func(next http.RoundTripper) http.RoundTripper {
		client := retryablehttp.NewClient()
		client.Logger, client.HTTPClient.Transport = nil, next
		adjust(client)
		return &retryablehttp.RoundTripper{Client: client}
	}
}

func failed(resp response, err error) bool {
	return err != nil || resp.StatusCode >= http.StatusInternalServerError
}

func attemptTimeout() failsafePolicy { return timeout.New[response](10 * sec) }

// A tuning is one way in which a careful user might set a peer up for storms.
type tuning struct {
	name, about string
	build       decorator
}

// backoff makes five attempts and obeys Retry-After, as keel's Retry does.
func backoff(first time.Duration, factor float64) retrypolicy.Builder[response] {
	return failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(5).
		WithBackoffFactor(first, 30*sec, factor).WithJitterFactor(0.25).ReturnLastFailure()
}

func failsafeStandards() []tuning {
	patient := func() failsafePolicy { return backoff(40*ms, 4).WithMaxDuration(30 * sec).Build() }
	thrifty := func() failsafePolicy {
		return backoff(40*ms, 4).WithMaxDuration(30 * sec).WithBudget(budget.New()).AbortOnErrors(circuitbreaker.ErrOpen).Build()
	}
	breaker := func() circuitbreaker.Builder[response] {
		return circuitbreaker.NewBuilder[response]().HandleIf(failed).WithDelay(sec).WithSuccessThreshold(1)
	}
	byRun := func() failsafePolicy { return breaker().WithFailureThreshold(20).Build() }
	byRate := func() failsafePolicy { return breaker().WithFailureRateThreshold(0.5, 50, 10*sec).Build() }
	return []tuning{
		{"patient", "`Standard()`'s retry schedule, also while the circuit is open; a breaker that opens for 1 s after 20 failures in a row; 10 s an attempt",
			failsafeOf(patient, byRun, attemptTimeout)},
		{"fail-fast", "as *patient*, with the default retry budget and no retry of an open circuit",
			failsafeOf(thrifty, byRun, attemptTimeout)},
		{"by-rate", "as *fail-fast*, but opens when half of at least 50 calls in 10 s fail",
			failsafeOf(thrifty, byRate, attemptTimeout)},
	}
}

func failsafeRetries() []tuning {
	return []tuning{
		{"budget", "`Retry{}`'s schedule, with the default retry budget",
			failsafeOf(func() failsafePolicy { return backoff(100*ms, 2).WithBudget(budget.New()).Build() })},
	}
}

func failsafeLimiters() []tuning {
	limiter := adaptivelimiter.NewBuilder[response]
	return []tuning{
		{"limiter", "the adaptive limiter's defaults",
			failsafeOf(func() failsafePolicy { return limiter().Build() })},
		{"queue", "the adaptive limiter, queueing 2 to 3 times its limit for up to 1 s",
			failsafeOf(func() failsafePolicy { return limiter().WithQueueing(2, 3).WithMaxWaitTime(sec).Build() })},
		{"roomy", "as *queue*, with a limit that starts at 100 and may reach 1,000",
			failsafeOf(func() failsafePolicy {
				return limiter().WithLimits(1, 1000, 100).WithQueueing(2, 3).WithMaxWaitTime(sec).Build()
			})},
		{"median", "as *roomy*, steering by the median latency in place of the 90th percentile",
			failsafeOf(func() failsafePolicy {
				return limiter().WithLimits(1, 1000, 100).WithQueueing(2, 3).WithMaxWaitTime(sec).WithRecentQuantile(0.5).Build()
			})},
	}
}

func failsafeHedges() []tuning {
	hedge := func(quantile float64, hedges int, allowance budget.Builder) decorator {
		return failsafeOf(func() failsafePolicy {
			return hedgepolicy.NewBuilderWithDelayQuantile[response](quantile, 100, 20).
				CancelIf(func(resp response, err error) bool { return !failed(resp, err) }).
				WithMaxHedges(hedges).WithBudget(allowance.Build()).Build()
		})
	}
	return []tuning{
		{"p95", "one hedge at the learned 95th percentile, with the default budget", hedge(0.95, 1, budget.NewBuilder())},
		{"p95-twice", "as *p95*, with two hedges", hedge(0.95, 2, budget.NewBuilder())},
		{"p90-twice", "two hedges at the learned 90th percentile, with a budget of at least 10 at once", hedge(0.9, 2, budget.NewBuilder().WithMinConcurrency(10))},
	}
}

func failsafeQuotas() []tuning {
	retry := func() failsafePolicy { return backoff(sec, 1.5).WithMaxAttempts(20).Build() }
	throttler := func() failsafePolicy {
		return adaptivethrottler.NewBuilder[response]().
			HandleIf(func(resp response, err error) bool {
				return err == nil && resp.StatusCode == http.StatusTooManyRequests
			}).Build()
	}
	return []tuning{
		{"persistent", "20 attempts, waiting for `Retry-After` or else from 1 s", failsafeOf(retry)},
		{"throttled", "as *persistent*, over the adaptive throttler, which counts 429s", failsafeOf(retry, throttler)},
	}
}

func retryableTunings() []tuning {
	waiting := func(first time.Duration, retries int) decorator {
		return retryableOf(func(c *retryablehttp.Client) {
			c.RetryWaitMin, c.RetryMax, c.HTTPClient.Timeout = first, retries, 10*sec
			c.ErrorHandler = retryablehttp.PassthroughErrorHandler
		})
	}
	return []tuning{
		{"stock", "its own schedule, 4 retries doubling from 1 s or as `Retry-After` says; 10 s an attempt", waiting(sec, 4)},
		{"quick", "as *stock*, with 6 retries from 40 ms", waiting(40*ms, 6)},
	}
}
