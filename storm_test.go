package keel_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

const onset = 20 * sec // when trouble starts

// eachSeed plays a storm with several seeds, through a fresh policy each time.
func eachSeed(t *testing.T, storm sim.Storm, newPolicy func() keel.Policy, check func(*testing.T, sim.Report)) {
	t.Helper()
	seeds := uint64(3)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			storm.Seed = seed
			check(t, storm.Run(t, newPolicy()))
		})
	}
}

// atMost logs a figure, so that -v shows the margins, and checks it.
func atMost[N float64 | time.Duration](t *testing.T, what string, got, limit N) {
	t.Helper()
	t.Logf("%s: %v (limit %v)", what, got, limit)
	assert.LessOrEqual(t, got, limit, what)
}

func standard() keel.Policy { return keel.Standard() }

func usualStorm(length time.Duration, traits ...sim.Trait) sim.Storm {
	return sim.Storm{Traffic: sim.Poisson(200, length), Origin: sim.LogNormal(20*ms, 0.3).With(traits...)}
}

var unavailable = sim.Answer(sim.Status(503))

func TestStormFlaky(t *testing.T) {
	eachSeed(t, usualStorm(80*sec, unavailable.Share(0.1).During(onset, time.Hour)), standard, func(t *testing.T, r sim.Report) {
		r = r.Window(onset, 80*sec)
		atMost(t, "failures", r.FailureRate(), 0.0004)
		atMost(t, "p98", r.Latency(0.98), 130*ms)
		atMost(t, "load", r.Load(), 1.13)
	})
}

func TestStormVeryFlaky(t *testing.T) {
	eachSeed(t, usualStorm(100*sec, unavailable.Share(0.3).During(onset, time.Hour)), standard, func(t *testing.T, r sim.Report) {
		r = r.Window(onset, 100*sec)
		atMost(t, "failures", r.FailureRate(), 0.0045)
		atMost(t, "p98.5", r.Latency(0.985), 1200*ms)
		atMost(t, "load", r.Load(), 1.46)
	})
}

func TestStormRestart(t *testing.T) {
	eachSeed(t, usualStorm(30*sec, sim.RefuseConnections().During(onset, onset+2*sec)), standard, func(t *testing.T, r sim.Report) {
		during := r.Window(onset, onset+2*sec)
		atMost(t, "failures", during.FailureRate(), 0.02)
		atMost(t, "load", during.Load(), 0.25)
		atMost(t, "failures after", r.Window(onset+2*sec, onset+7*sec).FailureRate(), 0.01)
	})
}

func TestStormLoneCallIntoRestart(t *testing.T) {
	storm := sim.Storm{Traffic: sim.ClosedLoop(1, 1), Origin: sim.LogNormal(20*ms, 0.3).With(sim.RefuseConnections().During(0, 2*sec))}
	eachSeed(t, storm, standard, func(t *testing.T, r sim.Report) {
		assert.Equal(t, 1, r.Calls)
		assert.Zero(t, r.Failures)
	})
}

func TestStormOutage(t *testing.T) {
	const end = onset + 60*sec
	storm := usualStorm(end+10*sec, unavailable.During(onset, end))
	eachSeed(t, storm, standard, func(t *testing.T, r sim.Report) {
		atMost(t, "load", r.Window(onset, end).Load(), 0.01)
		atMost(t, "median wait", r.Window(onset, end).Latency(0.5), 10*ms)
		atMost(t, "failures after", r.Window(end, end+10*sec).FailureRate(), 0.12)
	})
	t.Run("Retry alone", func(t *testing.T) {
		eachSeed(t, storm, func() keel.Policy { return &keel.Retry{} }, func(t *testing.T, r sim.Report) {
			atMost(t, "load", r.Window(onset, end).Load(), 1.3)
		})
	})
}

func TestStormHang(t *testing.T) {
	const end = onset + 60*sec
	for deadline, load := range map[time.Duration]float64{30 * sec: 0.2, 2 * sec: 0.08} {
		t.Run(fmt.Sprint("deadline ", deadline), func(t *testing.T) {
			storm := usualStorm(end+10*sec, sim.NeverAnswer().During(onset, end))
			storm.Deadline = deadline
			eachSeed(t, storm, standard, func(t *testing.T, r sim.Report) {
				atMost(t, "load", r.Window(onset, end).Load(), load)
				atMost(t, "median wait", r.Window(onset, end).Latency(0.5), 10*ms)
				atMost(t, "failures after", r.Window(end, end+10*sec).FailureRate(), 0.12)
			})
		})
	}
}

func TestStormStandardAtOtherRatesAndLatencies(t *testing.T) {
	for _, c := range []struct {
		rate    float64
		latency time.Duration
	}{{2, 500 * ms}, {20, 5 * ms}, {20, 500 * ms}, {1500, 5 * ms}, {1500, 200 * ms}} {
		play := func(t *testing.T, length time.Duration, trait sim.Trait) sim.Report {
			return sim.Storm{Traffic: sim.Poisson(c.rate, length), Origin: sim.LogNormal(c.latency, 0.3).With(trait)}.Run(t, keel.Standard())
		}
		t.Run(fmt.Sprintf("%v a second, %v", c.rate, c.latency), func(t *testing.T) {
			length := time.Duration(min(600, 9000/c.rate)) * sec
			atMost(t, "failures, 30% flaky", play(t, length, unavailable.Share(0.3)).FailureRate(), 0.012)
			for _, down := range []time.Duration{500 * ms, 2 * sec} {
				atMost(t, fmt.Sprint("failures, restart of ", down), play(t, 5*sec, sim.RefuseConnections().During(sec, sec+down)).FailureRate(), 0.01)
			}
			outage := play(t, length+3*sec, unavailable.During(sec, length))
			atMost(t, "requests a second, outage", float64(outage.Window(length/2, length).Requests)/(length/2).Seconds(), 1.5)
			atMost(t, "failures, 2 s after it", outage.Window(length+2*sec, length+3*sec).FailureRate(), 0)
		})
	}
}

func hedged() keel.Policy { return &keel.Hedge{} }

func TestStormStragglers(t *testing.T) {
	eachSeed(t, usualStorm(80*sec, sim.AddLatency(sec).Share(0.04).During(onset, time.Hour)), hedged, func(t *testing.T, r sim.Report) {
		r = r.Window(onset, 80*sec)
		atMost(t, "p99", r.Latency(0.99), 80*ms)
		atMost(t, "p99.9", r.Latency(0.999), 200*ms)
		atMost(t, "load", r.Load(), 1.1)
	})
	for _, c := range []struct {
		rate    float64
		latency time.Duration
		sigma   float64
	}{{2, 500 * ms, 0.3}, {1500, 5 * ms, 0.3}, {100, 50 * ms, 0}, {100, 50 * ms, 0.6}} {
		t.Run(fmt.Sprintf("%v a second, %v, sigma %v", c.rate, c.latency, c.sigma), func(t *testing.T) {
			r := sim.Storm{
				Traffic: sim.Poisson(c.rate, time.Duration(4500/c.rate)*sec),
				Origin:  sim.LogNormal(c.latency, c.sigma).With(sim.AddLatency(50 * c.latency).Share(0.04)),
			}.Run(t, hedged())
			atMost(t, "p99", r.Latency(0.99), 8*c.latency)
			atMost(t, "load", r.Load(), 1.1)
		})
	}
}

func TestStormEverythingSlows(t *testing.T) {
	eachSeed(t, usualStorm(30*sec, sim.ScaleLatency(10).During(onset, time.Hour)), hedged, func(t *testing.T, r sim.Report) {
		atMost(t, "load", r.Window(onset, onset+5*sec).Load(), 1.15)
	})
}

func following() keel.Policy {
	return keel.NewChain(&keel.Retry{}, &keel.RateLimit{FollowServer: true})
}

func TestStormQuota(t *testing.T) {
	for name, c := range map[string]struct {
		quota          sim.Quota
		workers, calls int
		latency        time.Duration
		throttled      float64 // 429s for each call
		took           time.Duration
	}{
		"headers":                 {sim.Quota{Limit: 100, Headers: true}, 50, 3000, 20 * ms, 0.02, 33 * sec},
		"Retry-After":             {sim.Quota{Limit: 100, RetryAfter: true}, 50, 3000, 20 * ms, 0.08, 36 * sec},
		"nothing said":            {sim.Quota{Limit: 100}, 50, 3000, 20 * ms, 0.08, 38 * sec},
		"headers, slow host":      {sim.Quota{Limit: 100, Headers: true}, 80, 3000, 300 * ms, 0.02, 34 * sec},
		"headers, long window":    {sim.Quota{Limit: 200, Window: 10 * sec, Headers: true}, 20, 1000, 5 * ms, 0.02, 45 * sec},
		"headers, small":          {sim.Quota{Limit: 5, Headers: true}, 4, 200, 50 * ms, 0.02, 43 * sec},
		"Retry-After, slow host":  {sim.Quota{Limit: 100, RetryAfter: true}, 80, 3000, 300 * ms, 0.08, 46 * sec},
		"Retry-After, large":      {sim.Quota{Limit: 1000, RetryAfter: true}, 100, 10000, 5 * ms, 0.08, 13 * sec},
		"Retry-After, long":       {sim.Quota{Limit: 200, Window: 10 * sec, RetryAfter: true}, 20, 2000, 20 * ms, 0.08, 115 * sec},
		"Retry-After, small":      {sim.Quota{Limit: 5, RetryAfter: true}, 4, 200, 50 * ms, 0.12, 60 * sec},
		"nothing said, long wait": {sim.Quota{Limit: 30, Window: 5 * sec}, 5, 300, 20 * ms, 0.12, 70 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			storm := sim.Storm{Traffic: sim.ClosedLoop(c.workers, c.calls), Origin: sim.LogNormal(c.latency, 0.3).With(sim.Enforce(c.quota))}
			eachSeed(t, storm, following, func(t *testing.T, r sim.Report) {
				atMost(t, "failures", r.FailureRate(), 0)
				atMost(t, "429s", float64(r.Statuses[429])/float64(r.Calls), c.throttled)
				atMost(t, "time", r.Duration, c.took)
			})
		})
	}
}

func TestStormStray429sDoNotThrottle(t *testing.T) {
	eachSeed(t, usualStorm(30*sec, sim.Answer(sim.Status(429)).Share(0.005)), following, func(t *testing.T, r sim.Report) {
		atMost(t, "failures", r.FailureRate(), 0)
		atMost(t, "median", r.Latency(0.5), 100*ms)
	})
}
