package bench

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

// The usual trouble starts at onset, and a long one ends at relief.
const onset, relief = 20 * sec, 80 * sec

// A group is the storms that one untuned keel chain must weather.
type group struct {
	chain               string // as a user writes it
	keel                func() keel.Policy
	failsafe, retryable []tuning
	storms              []storm
}

type storm struct {
	name    string
	storm   sim.Storm
	figures []figure // the most important first
	charted bool
}

// A figure is a number read from a report. Lower is better.
type figure struct {
	name   string
	read   func(sim.Report) float64
	format func(float64) string
}

func (f figure) within(name string, from, to time.Duration) figure {
	return figure{f.name + name, func(r sim.Report) float64 { return f.read(r.Window(from, to)) }, f.format}
}

func quantile(name string, read func(sim.Report, float64) time.Duration, q float64) figure {
	return figure{name, func(r sim.Report) float64 { return read(r, q).Seconds() }, seconds}
}

// digits rounds x to n significant digits, and never prints an exponent.
func digits(x float64, n int) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', n, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func percent(share float64) string { return digits(100*share, 3) + "%" }

func multiple(x float64) string {
	if x < 1 {
		return digits(x, 2)
	}
	return fmt.Sprintf("%.2f", x)
}

func seconds(s float64) string {
	if s < 1 {
		return digits(1000*s, 3) + " ms"
	}
	return digits(s, 3) + " s"
}

// groups returns every storm, with the given share of its calls.
func groups(share float64) []group {
	const forever = time.Hour
	poisson := func(rate float64, length time.Duration) sim.Traffic { return sim.Poisson(share*rate, length) }
	healthy := sim.LogNormal(20*ms, 0.3)
	usual := func(length time.Duration, trouble sim.Trait) sim.Storm {
		return sim.Storm{Traffic: poisson(200, length), Origin: healthy.With(trouble)}
	}
	batch := func(quota sim.Quota) sim.Storm {
		return sim.Storm{Traffic: sim.ClosedLoop(50, int(share*3000)), Origin: healthy.With(sim.Enforce(quota))}
	}
	unavailable := sim.Answer(sim.Status(http.StatusServiceUnavailable))
	outage := usual(relief+20*sec, unavailable.During(onset, relief))
	hang := usual(relief+10*sec, sim.NeverAnswer().During(onset, relief))
	hastyHang := hang
	hastyHang.Deadline = 2 * sec
	mixed := sim.LogNormal(10*ms, 0.3).With(sim.AddLatency(sec).Share(0.1))

	fail, load := figure{"failed", sim.Report.FailureRate, percent}, figure{"load", sim.Report.Load, multiple}
	latency := func(name string, q float64) figure { return quantile(name, sim.Report.Latency, q) }
	until := func(to time.Duration, figures ...figure) []figure {
		for i, f := range figures {
			figures[i] = f.within("", onset, to)
		}
		return figures
	}
	longTrouble := append(until(relief, load, latency("median wait", 0.5)), fail.within(" in the 10 s after", relief, relief+10*sec))
	quota := []figure{
		fail,
		{"429s for each 100 calls", func(r sim.Report) float64 {
			return 100 * float64(r.Statuses[http.StatusTooManyRequests]) / float64(r.Calls)
		}, func(x float64) string { return digits(x, 2) }},
		{"time for all", func(r sim.Report) float64 { return r.Duration.Seconds() }, seconds},
	}

	return []group{{
		chain: "`Standard()`", keel: func() keel.Policy { return keel.Standard() },
		failsafe: failsafeStandards(), retryable: retryableTunings(),
		storms: []storm{
			{name: "Flaky: 10% answer 503", storm: usual(80*sec, unavailable.Share(0.1).During(onset, forever)),
				figures: until(80*sec, fail, latency("p98", 0.98), load)},
			{name: "Very flaky: 30%", storm: usual(100*sec, unavailable.Share(0.3).During(onset, forever)),
				figures: until(100*sec, fail, latency("p98.5", 0.985), load)},
			{name: "Restart: refused for 2 s", storm: usual(30*sec, sim.RefuseConnections().During(onset, onset+2*sec)),
				figures: append(until(onset+2*sec, fail, load), fail.within(" in the 5 s after", onset+2*sec, onset+7*sec))},
			{name: "One lone call into that restart", figures: []figure{fail},
				storm: sim.Storm{Traffic: sim.ClosedLoop(1, 1), Origin: healthy.With(sim.RefuseConnections().During(0, 2*sec))}},
			{name: "Outage: 503 for 60 s", storm: outage, figures: longTrouble, charted: true},
			{name: "Hang: no answers for 60 s", storm: hang, figures: longTrouble},
			{name: "The hang, with a deadline of 2 s", storm: hastyHang, figures: longTrouble},
		},
	}, {
		chain: "`Retry{}`", keel: func() keel.Policy { return &keel.Retry{} },
		failsafe: failsafeRetries(), retryable: retryableTunings(),
		storms: []storm{{name: "The outage", storm: outage, figures: until(relief, load)}},
	}, {
		chain: "`Bulkhead{Adaptive: true}`", keel: func() keel.Policy { return &keel.Bulkhead{Adaptive: true} },
		failsafe: failsafeLimiters(),
		storms: []storm{
			{name: "Mixed: healthy at 10 ms, but 10% take 1 s more", figures: []figure{fail},
				storm: sim.Storm{Traffic: poisson(200, 40*sec), Origin: mixed}},
			{name: "Mixed, at 1,500 calls/s", figures: []figure{fail},
				storm: sim.Storm{Traffic: poisson(1500, 10*sec), Origin: mixed}},
			{name: "Mixed, and traffic jumps 5x", figures: []figure{fail},
				storm: sim.Storm{Traffic: poisson(200, onset).Then(poisson(1000, 10*sec)), Origin: mixed}},
			{name: "Congestion: 25 workers at 100 ms turn 3x slower for 30 s; deadline 2 s",
				storm: sim.Storm{
					Traffic: poisson(200, 90*sec), Deadline: 2 * sec,
					Origin: sim.LogNormal(100*ms, 0.3).With(sim.Workers(25), sim.ScaleLatency(3).During(30*sec, 60*sec)),
				},
				figures: []figure{
					fail.within(" before", 0, 30*sec), fail.within(" during", 30*sec, 60*sec), fail.within(" after", 60*sec, 90*sec),
					quantile("p99 of successes", sim.Report.SuccessLatency, 0.99).within(" during", 30*sec, 60*sec),
				}},
		},
	}, {
		chain: "`Hedge{}`", keel: func() keel.Policy { return &keel.Hedge{} },
		failsafe: failsafeHedges(),
		storms: []storm{
			{name: "Stragglers: 4% take 1 s more", storm: usual(80*sec, sim.AddLatency(sec).Share(0.04).During(onset, forever)),
				figures: until(80*sec, latency("p99", 0.99), latency("p99.9", 0.999), load)},
			{name: "Everything turns 10x slower", storm: usual(30*sec, sim.ScaleLatency(10).During(onset, forever)),
				figures: []figure{load.within(" in the next 5 s", onset, onset+5*sec)}},
		},
	}, {
		chain:    "`Retry{}`, `RateLimit{FollowServer: true}`",
		keel:     func() keel.Policy { return keel.NewChain(&keel.Retry{}, &keel.RateLimit{FollowServer: true}) },
		failsafe: failsafeQuotas(), retryable: retryableTunings(),
		storms: []storm{
			{name: "Quota of 100 a second, in `X-RateLimit-*`; 50 workers, 3,000 calls", storm: batch(sim.Quota{Limit: 100, Headers: true}), figures: quota},
			{name: "The quota, with only `Retry-After`", storm: batch(sim.Quota{Limit: 100, RetryAfter: true}), figures: quota},
		},
	}}
}
