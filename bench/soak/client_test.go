package soak

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/reauth"
	"github.com/keel/keel/resume"
)

const ms = time.Millisecond

func fullChain(endpoints ...string) keel.Chain {
	return keel.NewChain(
		&keel.Fallback{Respond: keel.Static(http.StatusServiceUnavailable, "text/plain", "later")},
		&reauth.Policy{Origins: endpoints, Token: func(context.Context) (string, time.Time, error) {
			now := time.Now()
			return fmt.Sprint(now.UnixNano()), now.Add(5 * time.Second), nil
		}},
		&cache.Policy{MaxBytes: 256 << 10},
		&keel.Timeout{Total: 10 * time.Second},
		&resume.Policy{},
		&keel.Retry{Delay: 20 * ms},
		&keel.Hedge{},
		&failover.Policy{Endpoints: endpoints, AvoidFor: 20 * ms},
		&keel.RateLimit{PerSecond: 1e6, FollowServer: true},
		&keel.Bulkhead{Adaptive: true, Limit: callers, Queue: callers},
		&keel.Breaker{BreakFor: 50 * ms, Hold: time.Second},
		&keel.Timeout{Headers: 250 * ms, Idle: 250 * ms},
	)
}

// A client makes numbered calls, and counts how they end.
type client struct {
	origin *origin
	url    string
	http   *http.Client

	right, wrong, failed, abandoned atomic.Int64
	retries, hedges                 atomic.Int64
}

func newClient(t *testing.T, o *origin, endpoints ...string) *client {
	t.Helper()
	c := &client{origin: o, url: endpoints[0]}
	var err error
	c.http, err = fullChain(endpoints...).Observe(c.observe).WrapClient(&http.Client{Transport: o.transport(t)})
	require.NoError(t, err)
	return c
}

func (c *client) observe(_ context.Context, e keel.Event) {
	switch e.Kind {
	case keel.RetryScheduled:
		c.retries.Add(1)
	case keel.HedgeSent:
		c.hedges.Add(1)
	}
}

// request returns the call of this number, and the body that it must bring.
func (c *client) request(ctx context.Context, number int) (*http.Request, []byte, error) {
	method, route, size, content := http.MethodGet, "small", smallSize, io.Reader(nil)
	switch share := number % 100; {
	case share < 2:
		route, size = "large", largeSize
	case share < 12:
		method, route, content = http.MethodPost, "echo", bytes.NewReader(c.origin.content(number, size))
	case share < 22:
		route, number = "cached", number%211 // more than the cache holds
	}
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("%s/%s/%d", c.url, route, number), content)
	return req, c.origin.content(number, size), err
}

func (c *client) call(t *testing.T, number int, received *bytes.Buffer) {
	// The divisors are prime, so that callers are careless with every kind of request.
	impatient, closesEarly := number%499 == 0, number%503 == 0
	ctx := context.Background() // which ends nothing that a policy forgot
	if impatient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(number%7)*ms/2)
		defer cancel()
	}
	req, want, err := c.request(ctx, number)
	if err != nil {
		t.Error(err)
		return
	}
	received.Reset()
	resp, err := c.http.Do(req)
	if err == nil {
		body := io.Reader(resp.Body)
		if closesEarly {
			want = want[:len(want)/2]
			body = io.LimitReader(body, int64(len(want)))
		}
		_, err = received.ReadFrom(body)
		resp.Body.Close()
	}

	switch {
	case err != nil && impatient:
		c.abandoned.Add(1)
	case err != nil, resp.StatusCode == http.StatusServiceUnavailable:
		c.failed.Add(1)
		time.Sleep(10 * ms) // or an open circuit would use the calls up
	case resp.StatusCode == http.StatusOK && bytes.Equal(received.Bytes(), want):
		c.right.Add(1)
	default:
		if c.wrong.Add(1) <= 10 {
			t.Errorf("%s %s: %s with %d wrong bytes, want %d", req.Method, req.URL.Path, resp.Status, received.Len(), len(want))
		}
	}
}
