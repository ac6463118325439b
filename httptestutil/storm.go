package httptestutil

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keel/keel"
)

// settleTime is how much virtual time a policy gets to end its background work.
const settleTime = 10 * time.Minute

// A Storm is traffic sent through a policy to a simulated origin. It holds no
// state, so the same Storm can try one policy after another.
type Storm struct {
	// Traffic says when calls are made. It is required.
	Traffic Traffic
	// Origin says how they are answered.
	Origin Origin
	// Deadline is how long each caller waits. Zero means 30 seconds.
	Deadline time.Duration
	// Seed fixes the arrivals and the origin's dice. It cannot fix a policy's own
	// jitter, nor the order of things that happen at the same instant.
	Seed uint64
	// Request makes the request of each call, numbered from 0. It may be called
	// concurrently, and the storm replaces the request's context. Every host leads
	// to the one origin. Nil means a GET of http://origin.test/.
	Request func(call int) *http.Request
	// IsRefusal says which errors count as refusals. Nil means [keel.IsRefusal].
	IsRefusal func(error) bool
}

// Run plays the storm in virtual time and reports how it went. It fails the test
// only if the storm's or the policy's settings are bad.
//
// Run makes its own [synctest] bubble. The policy must be fresh, since state from
// another clock makes no sense in this one, and must use no real network.
func (s Storm) Run(t *testing.T, policy keel.Policy) Report {
	t.Helper()
	var report Report
	var err error
	synctest.Test(t, func(t *testing.T) {
		report, err = s.Play(t.Context(), policy)
		time.Sleep(settleTime)
	})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Play is [Storm.Run] on the caller's clock, for a test that has its own bubble
// and acts on the policy while the storm blows. If ctx ends, so does the storm,
// with the report so far and the context's error.
func (s Storm) Play(ctx context.Context, policy keel.Policy) (Report, error) {
	start := time.Now()
	// Separate dice keep the arrivals the same whatever the policy sends.
	arrivalDice, originDice := rand.New(rand.NewPCG(s.Seed, 1)), rand.New(rand.NewPCG(s.Seed, 2))
	model, err := s.Origin.model(world{start: start, random: originDice})
	if err := errors.Join(err, s.Traffic.err,
		invalidIf(len(s.Traffic.phases) == 0, "Storm.Traffic is not set"),
		invalidIf(s.Deadline < 0, "Storm.Deadline %v is negative", s.Deadline),
		invalidIf(policy == nil, "the policy is nil; keel.NewChain() is one that does nothing"),
	); err != nil {
		return Report{}, err
	}

	over := make(chan struct{})
	defer close(over)
	origin := &originTransport{start: start, over: over, model: model}
	transport, err := policy.Wrap(origin)
	if err != nil {
		return Report{}, err
	}
	client := &stormClient{Storm: s.withDefaults(), transport: transport, start: start}
	s.Traffic.run(ctx, arrivalDice, func() { client.call(ctx) })

	origin.mu.Lock()
	defer origin.mu.Unlock()
	return newReport(0, time.Since(start), client.calls, slices.Clip(origin.arrivals)), ctx.Err()
}

func (s Storm) withDefaults() Storm {
	s.Deadline = cmp.Or(s.Deadline, 30*time.Second)
	if s.IsRefusal == nil {
		s.IsRefusal = keel.IsRefusal
	}
	if s.Request == nil {
		s.Request = func(int) *http.Request {
			return &http.Request{
				Method: http.MethodGet, URL: &url.URL{Scheme: "http", Host: "origin.test", Path: "/"},
				Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{}, Host: "origin.test",
			}
		}
	}
	return s
}

// stormClient makes the calls of one run and notes their outcomes.
type stormClient struct {
	Storm
	transport http.RoundTripper
	start     time.Time

	mu    sync.Mutex
	calls []outcome
}

func (c *stormClient) call(ctx context.Context) {
	c.mu.Lock()
	number, began := len(c.calls), time.Since(c.start)
	c.calls = append(c.calls, outcome{})
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, c.Deadline)
	defer cancel()
	resp, err := c.transport.RoundTrip(c.Request(number).WithContext(ctx))
	if err == nil && resp.Body != nil {
		_, err = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
	result := outcome{
		at: began, took: time.Since(c.start) - began,
		failed: err != nil || resp.StatusCode/100 != 2, refused: err != nil && c.IsRefusal(err),
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[number] = result
}
