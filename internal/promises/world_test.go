package promises_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// A promise is something that holds of any chain.
type promise string

const (
	atMostOnce       promise = "no side effect is repeated"
	rightBytes       promise = "bytes are right, or end in an error"
	requestUnchanged promise = "the caller's request is unchanged"
	bodiesClosed     promise = "every body is closed"
	slotsReturned    promise = "every slot is returned"
	noGoroutineLeft  promise = "no goroutine is left"
	callsEnd         promise = "every call ends"
	noPanic          promise = "no call panics"
	onTime           promise = "nothing blocks past a timeout or its context"
	slotLimit        promise = "a bulkhead's limit holds"
	rateLimit        promise = "a rate limit holds"
	attemptLimit     promise = "a limit on attempts holds"
	noMultiplying    promise = "stacked retries and hedges do not multiply"
	secretsKept      promise = "no secret shows"
)

// settling is longer than any call that is not stuck, and any work that it leaves behind.
const settling = 12 * time.Hour

// A world is a scenario being played.
type world struct {
	t       *testing.T
	servers [2]*httptestutil.Server
	version atomic.Int64 // of every resource
	calls   []*call
	traced  context.Context // the parent of every call's
	chain   keel.Chain

	mu         sync.Mutex
	checks     []func()
	violations map[promise][]string
}

// play runs s in virtual time, and returns the world that it leaves.
func play(t *testing.T, s *scenario) (w *world) {
	w = &world{traced: context.Background(), violations: map[promise][]string{}}
	defer func() {
		// A bubble that cannot end panics. What is stuck in it has been reported.
		if p := recover(); p != nil && len(w.violations[noGoroutineLeft]) == 0 {
			panic(p)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		w.t = t
		before := goleak.IgnoreCurrent()
		w.run(s)
		synctest.Wait()
		if err := goleak.Find(before); err != nil {
			w.violate(noGoroutineLeft, "%v", err)
		}
	})
	return w
}

func (w *world) run(s *scenario) {
	for i, c := range s.callers {
		w.calls = append(w.calls, &call{caller: c, id: i})
	}
	for i, r := range s.replicas {
		server, err := httptestutil.Config{InMemory: true, HTTP2: s.http2}.Start(w.handler(r))
		require.NoError(w.t, err)
		defer func() { require.NoError(w.t, server.Close()) }()
		if w.servers[i] = server; r.downTime > 0 {
			time.AfterFunc(r.downAt, server.Stop)
			time.AfterFunc(r.downAt+r.downTime, func() { _ = server.Restart() }) // in memory it cannot fail
		}
	}
	registry := w.build(s)

	for _, c := range w.calls {
		go w.make(c, registry)
	}
	synctest.Sleep(settling)

	w.checkCalls(s.layers)
	w.checkStatus(registry.Status())
	var checks []func()
	w.locked(func() { checks = w.checks })
	for _, check := range checks {
		check()
	}
}

func (w *world) build(s *scenario) *keel.Registry {
	for _, l := range s.layers {
		w.chain = w.chain.Inside(w.withProbes(l)...)
	}
	if s.observed {
		w.chain = w.observe(w.chain)
	}
	var base http.RoundTripper = w.servers[0].Transport(w.servers[1])
	if s.overClient {
		base = roundTripFunc((&http.Client{Transport: base}).Do)
	}
	registry, err := keel.NewRegistry(w.tap(base), keel.Routes{"*": w.chain})
	require.NoError(w.t, err)
	return registry
}

func (w *world) checkCalls(layers []layer) {
	for _, c := range w.calls {
		if !c.returned.Load() {
			w.violate(callsEnd, "call %d is stuck", c.id)
		}
		allowed := 1
		for _, l := range layers {
			if l.attempts > 0 {
				allowed += l.attemptsFor(c) - 1
			}
		}
		if sent := int(c.sent.Load()); addUp(layers) && sent > allowed {
			w.violate(noMultiplying, "call %d sent %d requests, where its policies add up to %d", c.id, sent, allowed)
		}
	}
}

// addUp reports whether the layers' extra attempts must add up, and not multiply.
func addUp(layers []layer) bool {
	polled := false
	for _, l := range layers {
		if l.opaque || polled && l.retries {
			return false
		}
		polled = polled || l.polls
	}
	return true
}

func (w *world) checkStatus(routes []keel.Status) {
	w.publishJSON("the status", routes)
	for _, key := range routes[0].Keys {
		if key.Slots != nil && key.Slots.InFlight|key.Slots.Queued != 0 || key.Rate != nil && key.Rate.Waiting != 0 {
			w.violate(slotsReturned, "a %s is left with %+v %+v", key.Policy, key.Slots, key.Rate)
		}
	}
}

func (w *world) urls() []string { return []string{w.servers[0].URL, w.servers[1].URL} }

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// atEnd has check run once all is quiet, and before the servers close.
func (w *world) atEnd(check func()) { w.locked(func() { w.checks = append(w.checks, check) }) }

func (w *world) violate(p promise, format string, args ...any) {
	w.locked(func() { w.violations[p] = append(w.violations[p], fmt.Sprintf(format, args...)) })
}

// report returns the first violation of each promise, and nothing if all were kept.
func (w *world) report() string {
	var lines []string
	for p, violations := range w.violations {
		lines = append(lines, fmt.Sprintf("broken: %s: %s", p, violations[0]))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
