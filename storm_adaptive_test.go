package keel_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func adaptive() keel.Policy { return &keel.Bulkhead{Adaptive: true} }

func TestStormAdaptiveLeavesAHealthyHostAlone(t *testing.T) {
	mixed := func(share float64) sim.Origin {
		return sim.LogNormal(10*ms, 0.3).With(sim.AddLatency(sec).Share(share))
	}
	jump := sim.Poisson(200, 20*sec).Then(sim.Poisson(1000, 5*sec))
	for name, storm := range map[string]sim.Storm{
		"mixed":              {Traffic: sim.Poisson(200, 40*sec), Origin: mixed(0.1)},
		"mixed, busy":        {Traffic: sim.Poisson(1500, 8*sec), Origin: mixed(0.1)},
		"mixed, quiet":       {Traffic: sim.Poisson(2, 600*sec), Origin: mixed(0.1)},
		"mixed, jump":        {Traffic: jump, Origin: mixed(0.1)},
		"half slow, jump":    {Traffic: jump, Origin: mixed(0.5)},
		"mostly slow":        {Traffic: sim.Poisson(200, 30*sec), Origin: mixed(0.7)},
		"wide spread, jump":  {Traffic: jump, Origin: sim.LogNormal(100*ms, 1)},
		"flaky, jump":        {Traffic: jump, Origin: mixed(0.1).With(unavailable.Share(0.3))},
		"few workers, quiet": {Traffic: sim.Poisson(20, 200*sec), Origin: sim.LogNormal(100*ms, 0.3).With(sim.Workers(3))},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, storm, adaptive, func(t *testing.T, r sim.Report) { atMost(t, "refused", r.RefusalRate(), 0.001) })
		})
	}
}

// forced returns the share of calls that workers cannot serve, whatever the client does.
func forced(rate float64, workers int, median time.Duration) float64 {
	return 1 - float64(workers)/(median.Seconds()*math.Exp(0.3*0.3/2))/rate
}

func TestStormAdaptiveCongestion(t *testing.T) {
	for _, c := range []struct {
		rate    float64
		workers int
		latency time.Duration
		unit    time.Duration // of the storm's clock: trouble lasts from 30 to 60
		excess  float64       // failures beyond those forced
		p99     time.Duration
		after   float64 // failures
	}{
		{200, 25, 100 * ms, sec, 0.038, 1200 * ms, 0.01},
		{20, 3, 100 * ms, sec, 0.15, 2 * sec, 0.03},
		{20, 13, 500 * ms, 5 * sec, 0.08, 9500 * ms, 0.06},
		{1500, 10, 5 * ms, sec / 10, 0.04, 500 * ms, 0.01},
		{1000, 125, 100 * ms, sec / 4, 0.04, 1200 * ms, 0.03},
	} {
		t.Run(fmt.Sprintf("%v a second, %d workers, %v", c.rate, c.workers, c.latency), func(t *testing.T) {
			from, to, end := 30*c.unit, 60*c.unit, 90*c.unit
			storm := sim.Storm{
				Traffic: sim.Poisson(c.rate, end), Deadline: max(2*sec, 20*c.latency),
				Origin: sim.LogNormal(c.latency, 0.3).With(sim.Workers(c.workers), sim.ScaleLatency(3).During(from, to)),
			}
			eachSeed(t, storm, adaptive, func(t *testing.T, r sim.Report) {
				atMost(t, "failures before", r.Window(0, from).FailureRate(), 0.005)
				atMost(t, "failures during", r.Window(from, to).FailureRate(), forced(c.rate, c.workers, 3*c.latency)+c.excess)
				atMost(t, "p99 during", r.Window(from, to).SuccessLatency(0.99), c.p99)
				atMost(t, "failures after", r.Window(to, end).FailureRate(), c.after)
			})
		})
	}
}

func TestStormAdaptiveOverloadedFromTheFirstCall(t *testing.T) {
	for _, c := range []struct {
		rate    float64
		workers int
		latency time.Duration
	}{{200, 25, 300 * ms}, {20, 3, 300 * ms}, {200, 18, 100 * ms}, {600, 5, 50 * ms}} {
		t.Run(fmt.Sprintf("%v a second, %d workers, %v", c.rate, c.workers, c.latency), func(t *testing.T) {
			storm := sim.Storm{Traffic: sim.Poisson(c.rate, 50*sec), Deadline: 2 * sec, Origin: sim.LogNormal(c.latency, 0.3).With(sim.Workers(c.workers))}
			eachSeed(t, storm, adaptive, func(t *testing.T, r sim.Report) {
				settled := r.Window(20*sec, 50*sec)
				atMost(t, "failures, once settled", settled.FailureRate(), forced(c.rate, c.workers, c.latency)+0.1)
				atMost(t, "p99, once settled", settled.SuccessLatency(0.99), 5*c.latency)
			})
		})
	}
}

func TestStormAdaptiveSparesAHostThatShedsLoad(t *testing.T) {
	storm := sim.Storm{Traffic: sim.Poisson(200, 30*sec), Origin: sim.LogNormal(200*ms, 0.3).With(sim.ShedAbove(20))}
	eachSeed(t, storm, adaptive, func(t *testing.T, r sim.Report) {
		atMost(t, "503s", float64(r.Statuses[503])/float64(r.Calls), 0.15)
		atMost(t, "failures", r.FailureRate(), forced(200, 20, 200*ms)+0.05)
	})
}

func TestStormAdaptiveRecoversFromAHang(t *testing.T) {
	eachSeed(t, usualStorm(45*sec, sim.NeverAnswer().During(onset, onset+15*sec)), adaptive, func(t *testing.T, r sim.Report) {
		atMost(t, "load during", r.Window(onset, onset+15*sec).Load(), 0.05)
		atMost(t, "failures after", r.Window(onset+15*sec, 45*sec).FailureRate(), 0.12)
	})
}

func TestStormAdaptiveAcceptsAHostThatIsOnlySlower(t *testing.T) {
	for factor, refused := range map[float64]float64{3: 0, 10: 0.01, 40: 0.12} {
		t.Run(fmt.Sprint(factor, " times"), func(t *testing.T) {
			eachSeed(t, usualStorm(60*sec, sim.ScaleLatency(factor).During(onset, time.Hour)), adaptive, func(t *testing.T, r sim.Report) {
				atMost(t, "refused", r.RefusalRate(), refused)
				atMost(t, "refused, once settled", r.Window(onset+15*sec, 60*sec).RefusalRate(), 0.001)
			})
		})
	}
}
