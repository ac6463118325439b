//go:build !race

package keel_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel"
)

// thrifty derives a context as http.Transport does, and does little else.
func thrifty(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	ctx.Done()
	return &http.Response{StatusCode: http.StatusOK, Header: req.Header, Body: tracked("ok"), Request: req}, nil
}

func allocations(transport http.RoundTripper, req *http.Request) float64 {
	return testing.AllocsPerRun(200, func() {
		resp, _ := transport.RoundTrip(req)
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	})
}

func TestAllocationsOfAHealthyCall(t *testing.T) {
	wide := keel.Routes{}
	for i := range 10_000 {
		wide[fmt.Sprintf("*.host%d.test", i)] = keel.Chain{}
	}
	total, headers := &keel.Timeout{Total: time.Minute}, &keel.Timeout{Headers: 10 * sec}
	stack := func(policies ...keel.Policy) http.RoundTripper { return over(t, step(thrifty), policies...).Transport }

	for name, c := range map[string]struct {
		transport               http.RoundTripper
		background, cancellable float64
	}{
		"Retry":            {stack(&keel.Retry{}), 0, 0},
		"Breaker":          {stack(&keel.Breaker{}), 1, 1},
		"Bulkhead":         {stack(&keel.Bulkhead{Limit: 100}), 1, 1},
		"Bulkhead, narrow": {stack(&keel.Bulkhead{Limit: 1}), 1, 4},
		"RateLimit":        {stack(&keel.RateLimit{PerSecond: 1e9}), 0, 0},
		"Fallback":         {stack(&keel.Fallback{Respond: spare}), 0, 0},
		"Timeout":          {stack(total), 5, 6},
		"Timeout, short":   {stack(&keel.Timeout{Headers: 500 * ms}), 8, 8},
		"Standard":         {stack(keel.Standard()), 6, 7},
		"five policies":    {stack(total, &keel.Retry{}, &keel.Bulkhead{Limit: 100}, &keel.Breaker{}, headers), 7, 8},
		"Registry":         {must(keel.NewRegistry(step(thrifty), wide)), 0, 0},
	} {
		for ctx, want := range map[context.Context]float64{context.Background(): c.background, t.Context(): c.cancellable} {
			req := request(ctx, "GET", "https://api.host5.test:8443/", nil)
			assert.LessOrEqual(t, allocations(c.transport, req)-allocations(step(thrifty), req), want, "%s, %v", name, ctx)
		}
	}
}
