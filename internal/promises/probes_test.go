package promises_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A spiedBody tells what is done to a body.
type spiedBody struct {
	io.ReadCloser
	read   func(began time.Time, err error)
	closed func()
}

func (b *spiedBody) Read(p []byte) (int, error) {
	began := time.Now()
	n, err := b.ReadCloser.Read(p)
	b.read(began, err)
	return n, err
}

func (b *spiedBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}

// withProbes returns l's policy, between whatever measures its limits.
func (w *world) withProbes(l layer) []keel.Policy {
	policy := l.build(w)
	switch {
	case !l.probed:
		return []keel.Policy{policy}
	case l.total > 0:
		return []keel.Policy{keel.Middleware(func(next http.RoundTripper) http.RoundTripper {
			return w.punctual(next, l.total, "Timeout.Total")
		}), policy}
	case l.attempts > 0:
		above, below := w.attemptProbes(l.limits)
		return []keel.Policy{above, policy, below}
	}
	return []keel.Policy{policy, w.loadProbe(l.limits)}
}

// punctual checks that neither a call to next nor a Read of its body blocks past limit.
func (w *world) punctual(next http.RoundTripper, limit time.Duration, name string) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		start, id := time.Now(), w.callOf(req).id
		check := func(began time.Time, _ error) {
			if took := time.Since(start); took > limit && time.Since(began) > 0 {
				w.violate(onTime, "call %d was blocked from %v to %v, but %s allows %v", id, began.Sub(start), took, name, limit)
			}
		}
		resp, err := next.RoundTrip(req)
		if check(start, err); err == nil && resp.Body != http.NoBody {
			resp.Body = &spiedBody{resp.Body, check, func() {}}
		}
		return resp, err
	})
}

func (l limits) attemptsFor(c *call) int {
	switch {
	case c.maxAttempts == 0:
		return l.attempts
	case l.retries:
		return c.maxAttempts
	}
	return min(l.attempts, c.maxAttempts)
}

// attemptProbes count the requests that leave a policy for each that enters it.
func (w *world) attemptProbes(l limits) (above, below keel.PolicyFunc) {
	key := new(int)
	above = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		return next.RoundTrip(req.WithContext(context.WithValue(req.Context(), key, new(atomic.Int64))))
	}
	below = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		c, made := w.callOf(req), req.Context().Value(key).(*atomic.Int64).Add(1)
		if allowed := l.attemptsFor(c); int(made) > allowed {
			w.violate(attemptLimit, "call %d made attempt %d of %d", c.id, made, allowed)
		}
		return next.RoundTrip(req)
	}
	return above, below
}

// A passage is a request's time below a probe: until its body or its context ends.
type passage struct{ start, end time.Time }

// loadProbe notes each host's passages, to check their rate and overlap at the end.
func (w *world) loadProbe(l limits) keel.PolicyFunc {
	hosts := map[string][]*passage{}
	w.atEnd(func() {
		for _, passages := range hosts {
			w.checkLoad(l, passages)
		}
	})
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		p := &passage{start: time.Now()}
		w.locked(func() { hosts[req.URL.Host] = append(hosts[req.URL.Host], p) })
		end := sync.OnceFunc(func() { w.locked(func() { p.end = time.Now() }) })

		resp, err := next.RoundTrip(req)
		if err != nil || resp.Body == http.NoBody {
			end()
			return resp, err
		}
		stop := context.AfterFunc(req.Context(), end)
		done := func() { stop(); end() }
		resp.Body = &spiedBody{resp.Body, onError(done), done}
		return resp, nil
	}
}

func onError(do func()) func(time.Time, error) {
	return func(_ time.Time, err error) {
		if err != nil {
			do()
		}
	}
}

// checkLoad takes passages in the order that they began.
func (w *world) checkLoad(l limits, passages []*passage) {
	const rounding = 1e-6
	for i, p := range passages {
		inFlight := 0
		for j, earlier := range passages[:i+1] {
			if earlier.end.IsZero() || earlier.end.After(p.start) {
				inFlight++
			}
			within := p.start.Sub(earlier.start)
			if sent := i - j + 1; l.perSecond > 0 && float64(sent) > float64(l.burst)+l.perSecond*within.Seconds()+rounding {
				w.violate(rateLimit, "%d calls within %v, at %v a second with a burst of %d", sent, within, l.perSecond, l.burst)
				return
			}
		}
		if l.inFlight > 0 && inFlight > l.inFlight {
			w.violate(slotLimit, "%d calls in flight, at a limit of %d", inFlight, l.inFlight)
			return
		}
	}
}

// tap is the base of every chain. It counts requests, and checks that each
// response is closed. That of a caller who never closes need only have ended.
func (w *world) tap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		c := w.callOf(req)
		c.sent.Add(1)
		resp, err := next.RoundTrip(req)
		if err != nil || resp.Body == http.NoBody || resp.ContentLength == 0 || req.Method == http.MethodHead {
			return resp, err
		}
		var ended, closed atomic.Bool
		resp.Body = &spiedBody{resp.Body, onError(func() { ended.Store(true) }), func() { closed.Store(true) }}
		ctx, status, body := req.Context(), resp.StatusCode, resp.Body
		w.atEnd(func() {
			if excused := !c.habit.closes() && (ended.Load() || ctx.Err() != nil); !closed.Load() && !excused {
				w.violate(bodiesClosed, "a %d for call %d was never closed", status, c.id)
				_ = body.Close() // or its connection would outlive the test
			}
		})
		return resp, nil
	})
}

// trackUpload returns a request body that must be closed.
func (w *world) trackUpload(c *call, data io.Reader) io.ReadCloser {
	var closed atomic.Bool
	w.atEnd(func() {
		if !closed.Load() {
			w.violate(bodiesClosed, "a request body of call %d was never closed", c.id)
		}
	})
	return &spiedBody{io.NopCloser(data), func(time.Time, error) {}, func() { closed.Store(true) }}
}
