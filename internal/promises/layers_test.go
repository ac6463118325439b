package promises_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/reauth"
	"github.com/keel/keel/resume"
)

// A layer is a policy, and what may be expected of it.
type layer struct {
	build func(*world) keel.Policy
	limits

	// probed puts probes around the policy, to hold it to its limits. They part it
	// from its neighbours, as any foreign middleware does, so not every layer has them.
	probed  bool
	endless bool // it can keep a call until the caller ends it
	polls   bool // a Retry whose When may repeat what a Retry below took for a success
	opaque  bool // it sends requests of its own, or hides from a Retry above what happened below
}

// limits are what a policy's settings promise. Zero promises nothing.
type limits struct {
	inFlight  int
	perSecond float64
	burst     int
	attempts  int
	retries   bool // an Override replaces attempts, and does not only lower it
	total     time.Duration
}

func fixed(p keel.Policy) func(*world) keel.Policy { return func(*world) keel.Policy { return p } }

func (m mood) drawLayer(t *rapid.T) layer {
	kinds := []func(*rapid.T) layer{
		drawRetry, drawTimeout, drawBulkhead, drawHedge, drawBreaker, drawRateLimit, drawFallback, drawForeign,
	}
	if m.core {
		kinds = append(kinds, drawRetry, drawHedge, drawTimeout)
	} else {
		kinds = append(kinds, drawCache, drawResume, drawFailover, drawReauth, drawChaos)
	}
	l := pick(t, kinds...)(t)
	l.probed = l.limits != limits{} && pick(t, false, true)
	return l
}

func drawPredicate(t *rapid.T) keel.Predicate {
	always := func(*http.Request, *http.Response, error) bool { return true }
	peeks := func(req *http.Request, resp *http.Response, err error) bool {
		keel.Peek(resp, 16)
		return keel.Transient(req, resp, err)
	}
	return pick[keel.Predicate](t, nil, nil, nil, always, peeks, keel.OnError(), keel.OnStatus(401, 503))
}

func drawRetry(t *rapid.T) layer {
	r := &keel.Retry{
		MaxAttempts: pick(t, 3, 2, 4, 1), Delay: pick(t, 0, 5*ms, time.Second), MaxElapsed: pick(t, 0, 0, 500*ms),
		When: drawPredicate(t), Budget: keel.Budget{Off: sometimes(t)},
	}
	if sometimes(t) {
		r.BeforeRetry = func(next *http.Request, _ *http.Response, _ error) error {
			next.Header.Set("X-Again", "yes")
			return nil
		}
	}
	switch pick(t, "exponential", "at once", "exponential", "at once", "for ever") {
	case "at once":
		r.Backoff = keel.Every(0)
	case "for ever":
		r.MaxAttempts, r.Delay = keel.Unlimited, time.Second
		return layer{build: fixed(r), endless: true, opaque: true}
	}
	return layer{build: fixed(r), attempts: r.MaxAttempts, retries: true, polls: r.When != nil}
}

func drawHedge(t *rapid.T) layer {
	h := &keel.Hedge{Delay: pick(t, 10*ms, 0, 200*ms), MaxAttempts: pick(t, 2, 3), When: drawPredicate(t)}
	if sometimes(t) {
		h.Idempotent = func(req *http.Request) bool { return req.Method == http.MethodPut }
	}
	return layer{build: fixed(h), attempts: h.MaxAttempts}
}

func drawTimeout(t *rapid.T) layer {
	o := &keel.Timeout{
		Total: pick(t, 0, time.Second, 20*ms, 3*time.Second), Headers: pick(t, 0, 100*ms, time.Second),
		Idle: pick(t, 0, 100*ms, time.Second), Patient: pick(t, 0, 5*time.Second),
	}
	if o.Headers == 0 && o.Idle == 0 && o.Total == 0 {
		o.Total = 500 * ms
	}
	return layer{build: fixed(o), total: o.Total}
}

func drawBulkhead(t *rapid.T) layer {
	b := &keel.Bulkhead{Limit: pick(t, 1, 2, 5), Queue: pick(t, 0, 2, 50), MaxWait: pick(t, 0, 200*ms), Adaptive: sometimes(t)}
	return layer{build: fixed(b), inFlight: b.Limit}
}

func drawRateLimit(t *rapid.T) layer {
	r := &keel.RateLimit{
		PerSecond: pick(t, 2, 0.5, 50), Burst: pick(t, 1, 3),
		MaxWait: pick(t, 0, keel.NoWait, time.Second), FollowServer: pick(t, false, true),
	}
	if sometimes(t) { // a fleet's rate is its store's to keep
		fails := sometimes(t)
		return layer{build: func(w *world) keel.Policy {
			r.Name, r.Store = "shared", fleetStore{w, fails}
			return r
		}}
	}
	return layer{build: fixed(r), perSecond: r.PerSecond, burst: r.Burst}
}

func drawBreaker(t *rapid.T) layer {
	b := &keel.Breaker{
		ConsecutiveFailures: pick(t, 1, 3, 0), FailureRatio: pick(t, 0, 0.3), MinCalls: pick(t, 2, 0), Probes: pick(t, 0, 2),
		BreakFor: pick(t, 0, 50*ms), SlowCall: pick(t, 0, 100*ms), Hold: pick(t, 0, 2*time.Second), When: drawPredicate(t),
	}
	shared, fails := sometimes(t), sometimes(t)
	return layer{build: func(w *world) keel.Policy {
		if shared {
			b.Name, b.Store = "shared", fleetStore{w, fails}
		}
		return b
	}}
}

const standInType, standInBody = "text/x-stand-in", "please try again later"

func drawFallback(t *rapid.T) layer {
	f := &keel.Fallback{When: drawPredicate(t), Writes: pick(t, false, true), Respond: keel.Static(pick(t, 200, 503), standInType, standInBody)}
	if sometimes(t) {
		f.Respond = func(_ *http.Request, resp *http.Response, err error) (*http.Response, error) { return resp, err }
	}
	return layer{build: fixed(f)}
}

func drawCache(t *rapid.T) layer {
	ttl, stale, largest, shared := pick(t, 0, time.Second), pick(t, 0, time.Minute), pick[int64](t, 0, 2000), pick(t, false, true)
	return layer{opaque: true, build: func(w *world) keel.Policy {
		p := &cache.Policy{TTL: ttl, StaleIfError: stale, MaxEntryBytes: largest}
		if shared {
			p.Store = &store{world: w, entries: map[string]map[string][]byte{}}
		}
		return p
	}}
}

func drawChaos(t *rapid.T) layer {
	faults := []chaos.Fault{chaos.Status(503), chaos.Status(429), chaos.Refuse(), chaos.Reset(), chaos.Latency(200 * ms), chaos.Cut(20)}
	stalls := sometimes(t)
	if stalls {
		faults = append(faults, chaos.Stall(5), chaos.Stall(20))
	}
	p := &chaos.Policy{Rate: pick(t, 0.3, 1), Fault: chaos.OneOf(faults...), Seed: rapid.Uint64Min(1).Draw(t, "")}
	return layer{build: fixed(p), endless: stalls, opaque: true}
}

func drawFailover(t *rapid.T) layer {
	when, avoid := drawPredicate(t), pick(t, 0, 10*ms)
	return layer{opaque: true, build: func(w *world) keel.Policy {
		return &failover.Policy{Endpoints: w.urls(), When: when, AvoidFor: avoid}
	}}
}

func drawReauth(t *rapid.T) layer {
	latency, lifetime, failing := pick(t, 0, 50*ms, 3*time.Second), pick(t, time.Hour, time.Second), pick[int64](t, 0, 1, 2)
	var issued atomic.Int64
	token := func(ctx context.Context) (string, time.Time, error) {
		select {
		case <-time.After(latency):
		case <-ctx.Done():
			return "", time.Time{}, ctx.Err()
		}
		n := issued.Add(1)
		if n == failing {
			return "", time.Time{}, errors.New("the issuer is down")
		}
		return fmt.Sprint(secret, n), time.Now().Add(lifetime), nil
	}
	return layer{opaque: true, build: func(w *world) keel.Policy {
		return &reauth.Policy{Origins: w.urls(), Token: token, Timeout: 2 * time.Second}
	}}
}

func drawResume(t *rapid.T) layer {
	// A server that gives a few bytes each time keeps a download alive for long.
	return layer{build: fixed(&resume.Policy{Patience: pick(t, 0, 200*ms)}), opaque: true, endless: true}
}

// drawForeign draws well-behaved middleware that knows nothing of keel.
func drawForeign(t *rapid.T) layer {
	passes := func(req *http.Request, next http.RoundTripper) (*http.Response, error) { return next.RoundTrip(req) }
	clones := func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		type key struct{}
		return next.RoundTrip(req.Clone(context.WithValue(req.Context(), key{}, true)))
	}
	wrapsBodies := func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		type hidden struct{ io.ReadCloser }
		if req = req.WithContext(req.Context()); req.Body != nil && req.Body != http.NoBody {
			req.Body = hidden{req.Body}
		}
		resp, err := next.RoundTrip(req)
		if err != nil {
			return nil, fmt.Errorf("middleware: %w", withoutClientWrapper(err))
		}
		resp.Body = hidden{resp.Body}
		return resp, nil
	}
	return layer{build: fixed(pick[keel.PolicyFunc](t, passes, clones, wrapsBodies))}
}
