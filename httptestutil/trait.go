package httptestutil

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"
)

// A Trait is one way in which an [Origin] departs from perfect health. It applies
// to every request unless [Trait.During] or [Trait.Share] narrows it. Bad values
// are reported when the storm runs. The zero value changes nothing.
type Trait struct {
	wrap func(w world, next model) model
	err  error
}

func (t Trait) around(w world, next model) model {
	if t.wrap == nil {
		return next
	}
	return t.wrap(w, next)
}

// During narrows the trait to the requests that reach it from one time up to
// another, both counted from the start of the storm.
func (t Trait) During(from, to time.Duration) Trait {
	err := invalidIf(to < from, "During: the span ends at %v, before it starts at %v", to, from)
	return t.when(err, func(_ world, at time.Duration) bool { return from <= at && at < to })
}

// Share narrows the trait to a random share of requests, from 0 to 1.
func (t Trait) Share(share float64) Trait {
	err := invalidIf(!isAmount(share) || share > 1, "Share: %v is not between 0 and 1", share)
	return t.when(err, func(w world, _ time.Duration) bool { return w.random.Float64() < share })
}

func (t Trait) when(err error, applies func(world, time.Duration) bool) Trait {
	return Trait{err: errors.Join(t.err, err), wrap: func(w world, next model) model {
		changed := t.around(w, next)
		return func(at time.Duration) fate {
			if applies(w, at) {
				return changed(at)
			}
			return next(at)
		}
	}}
}

// Answer makes the origin send reply, after its usual service time.
func Answer(reply Reply) Trait {
	return amend(nil, func(f *fate) {
		if f.status == 0 {
			return
		}
		f.status, f.body, f.header = cmp.Or(reply.status, http.StatusOK), reply.body, http.Header{}
		for _, field := range reply.header {
			f.header.Add(field[0], field[1])
		}
	})
}

// AddLatency makes requests take d longer. On a small share, it makes stragglers.
func AddLatency(d time.Duration) Trait {
	err := invalidIf(d < 0, "AddLatency: %v is negative", d)
	return amend(err, func(f *fate) { f.took += min(d, never-f.took) })
}

// ScaleLatency makes requests take factor times as long.
func ScaleLatency(factor float64) Trait {
	err := invalidIf(!isAmount(factor), "ScaleLatency: %v is not a finite number of 0 or more", factor)
	return amend(err, func(f *fate) {
		if f.took < never {
			f.took = scale(f.took, factor)
		}
	})
}

// ResetConnections makes the origin do the work and then reset the connection.
func ResetConnections() Trait { return amend(nil, func(f *fate) { f.status = 0 }) }

// RefuseConnections makes dials fail at once, as when nothing listens.
func RefuseConnections() Trait { return replace(fate{refused: true}) }

// NeverAnswer makes requests hang until the client gives up. Placed after
// [Workers] or [ShedAbove], each such request takes its worker for good.
func NeverAnswer() Trait { return replace(fate{took: never}) }

func amend(err error, change func(*fate)) Trait {
	return Trait{err: err, wrap: func(_ world, next model) model {
		return func(at time.Duration) fate {
			f := next(at)
			change(&f)
			return f
		}
	}}
}

func replace(f fate) Trait {
	return Trait{wrap: func(world, model) model {
		return func(time.Duration) fate { return f }
	}}
}

// Workers lets the origin serve n requests at once, and queues the rest without
// limit, first come, first served. A request keeps its place and is served even
// if its client has given up, which is how overload feeds on itself.
func Workers(n int) Trait {
	return Trait{err: invalidIf(n < 1, "Workers: %d is less than 1", n), wrap: func(_ world, next model) model {
		pool := workerPool{size: n}
		return func(at time.Duration) fate { return pool.serve(at, next) }
	}}
}

// ShedAbove lets the origin serve n requests at once, abandoned ones included,
// and answers the rest at once with 503. Placed before [Workers], it bounds the queue.
func ShedAbove(n int) Trait {
	return Trait{err: invalidIf(n < 1, "ShedAbove: %d is less than 1", n), wrap: func(_ world, next model) model {
		pool := workerPool{size: n}
		return func(at time.Duration) fate {
			if pool.nextFree(at) > at {
				return fate{status: http.StatusServiceUnavailable}
			}
			return pool.serve(at, next)
		}
	}}
}

// Enforce makes the origin keep a quota, counted as requests arrive. A 429 takes
// as long as any other answer.
func Enforce(quota Quota) Trait {
	return Trait{wrap: func(w world, next model) model {
		// As a real server's do, the windows turn with the clock, not with the first call.
		meter := quotaMeter{Quota: quota, reset: w.start}
		return func(at time.Duration) fate {
			header, allowed := meter.take(w.start.Add(at))
			f := next(at)
			if allowed {
				maps.Copy(header, f.header)
			} else if f.status != 0 {
				f.status, f.body = http.StatusTooManyRequests, ""
			}
			f.header = header
			return f
		}
	}}
}

// workerPool books work in advance: since the queue is fair and nothing leaves
// it, a request's turn is known when it arrives.
type workerPool struct {
	size      int
	busyUntil []time.Duration // ascending; one for each worker that has work
}

// nextFree returns the first time from at when a worker is free.
func (p *workerPool) nextFree(at time.Duration) time.Duration {
	if len(p.busyUntil) < p.size {
		return at
	}
	return max(at, p.busyUntil[0])
}

func (p *workerPool) serve(at time.Duration, next model) fate {
	start := p.nextFree(at)
	f := next(start)
	end := min(start+f.took, never)
	// Forget the workers that are idle, and the one that takes this request next.
	for len(p.busyUntil) == p.size || len(p.busyUntil) > 0 && p.busyUntil[0] <= at {
		p.busyUntil = p.busyUntil[1:]
	}
	i, _ := slices.BinarySearch(p.busyUntil, end)
	p.busyUntil = slices.Insert(p.busyUntil, i, end)
	if end == never {
		return fate{took: never}
	}
	f.took = end - at
	return f
}
