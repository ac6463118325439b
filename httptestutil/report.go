package httptestutil

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"
)

// A Report says how a [Storm], or a window of it, went. A call belongs to the
// window in which it was made, and a request to the one in which it arrived.
type Report struct {
	// From is where the window starts, and Duration its length. For a whole storm
	// they are zero and the time until its traffic and its last call had ended.
	From, Duration time.Duration

	Calls    int // made by callers
	Failures int // calls that ended in an error or a status other than 2xx
	Refusals int // failures in which a policy turned the call away

	Requests int         // that reached the origin, refused dials included
	Statuses map[int]int // how often it served each, even to a client that had left

	outcomes []outcome // both in order of time
	arrivals []arrival
}

type outcome struct {
	at, took        time.Duration
	failed, refused bool
}

type arrival struct {
	at     time.Duration
	status int // zero for none
}

func newReport(from, duration time.Duration, outcomes []outcome, arrivals []arrival) Report {
	r := Report{
		From: from, Duration: duration, Calls: len(outcomes), Requests: len(arrivals),
		Statuses: map[int]int{}, outcomes: outcomes, arrivals: arrivals,
	}
	for _, o := range outcomes {
		if o.failed {
			r.Failures++
		}
		if o.refused {
			r.Refusals++
		}
	}
	for _, a := range arrivals {
		if a.status != 0 {
			r.Statuses[a.status]++
		}
	}
	return r
}

// Window returns the part of the report from one time up to another, both counted
// from the start of the storm.
func (r Report) Window(from, to time.Duration) Report {
	from = max(from, r.From)
	return newReport(from, max(min(to, r.From+r.Duration)-from, 0),
		between(r.outcomes, from, to, func(o outcome) time.Duration { return o.at }),
		between(r.arrivals, from, to, func(a arrival) time.Duration { return a.at }))
}

func between[E any](sorted []E, from, to time.Duration, at func(E) time.Duration) []E {
	before := func(t time.Duration) int {
		return sort.Search(len(sorted), func(i int) bool { return at(sorted[i]) >= t })
	}
	return sorted[before(from):before(max(from, to))]
}

// Timeline returns a window for each second of the report.
func (r Report) Timeline() []Report {
	var seconds []Report
	// A call that is refused at once can be made at the very instant that a storm ends.
	for at, calls := r.From, 0; at < r.From+r.Duration || calls < len(r.outcomes); at += time.Second {
		second := r.Window(at, at+time.Second)
		seconds, calls = append(seconds, second), calls+second.Calls
	}
	return seconds
}

// FailureRate returns the share of calls that failed, from 0 to 1.
func (r Report) FailureRate() float64 { return r.perCall(r.Failures) }

// RefusalRate returns the share of calls that a policy refused, from 0 to 1.
func (r Report) RefusalRate() float64 { return r.perCall(r.Refusals) }

// Load returns the requests that reached the origin for each call made. Above 1
// the policy adds to the origin's work, and below 1 it shields it. With no calls,
// it is the number of requests.
func (r Report) Load() float64 { return r.perCall(r.Requests) }

func (r Report) perCall(n int) float64 { return float64(n) / float64(max(r.Calls, 1)) }

// Latency returns the time within which a share q of calls had ended, well or
// badly: 0.5 gives the median and 1 the longest. With no calls it is zero. It
// panics unless q is from 0 to 1.
func (r Report) Latency(q float64) time.Duration { return r.quantile(q, true) }

// SuccessLatency is [Report.Latency] for the calls that succeeded.
func (r Report) SuccessLatency(q float64) time.Duration { return r.quantile(q, false) }

func (r Report) quantile(q float64, withFailures bool) time.Duration {
	if !isAmount(q) || q > 1 {
		panic(fmt.Sprintf("httptestutil: quantile %v is not between 0 and 1", q))
	}
	times := make([]time.Duration, 0, len(r.outcomes))
	for _, o := range r.outcomes {
		if withFailures || !o.failed {
			times = append(times, o.took)
		}
	}
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	const rounding = 1e-9 // 0.07 * 100 is a little over 7
	return times[max(int(math.Ceil(q*float64(len(times))-rounding)), 1)-1]
}

// String returns a summary on one line.
func (r Report) String() string {
	const unit = time.Millisecond
	return fmt.Sprintf("%v to %v: %d calls, %.2f%% failed, %.2f%% refused, load %.2f, p50 %v, p99 %v",
		r.From.Round(unit), (r.From + r.Duration).Round(unit), r.Calls, 100*r.FailureRate(), 100*r.RefusalRate(),
		r.Load(), r.Latency(0.5).Round(unit), r.Latency(0.99).Round(unit))
}
