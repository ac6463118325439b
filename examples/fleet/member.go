package main

import (
	"context"
	"log"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keel/keel"
	"github.com/keel/keel/keelredis"
)

// A member is what one process of the fleet would hold.
type member struct {
	redis   *redis.Client
	breaker *keel.Breaker
	client  *http.Client
	sent    atomic.Int64
}

func newMember(addr string, out *log.Logger) (m *member, err error) {
	m = &member{redis: redis.NewClient(&redis.Options{Addr: addr})}
	store := keelredis.New(m.redis, keelredis.WithPrefix("keel-example"))
	m.breaker = &keel.Breaker{Name: "api", ConsecutiveFailures: 5, Store: store}
	m.client, err = keel.NewChain(
		&keel.RateLimit{Name: "api", PerSecond: 50, Burst: 5, Store: store},
		m.breaker,
		&keel.Timeout{Headers: time.Second},
	).Observe(func(_ context.Context, e keel.Event) {
		switch {
		case e.Kind == keel.CircuitChanged && (e.From == keel.Closed || e.To == keel.Closed):
			out.Printf("%v (%s)", e.To, e.Reason)
		case e.Kind == keel.StoreFailed, e.Kind == keel.StoreRecovered:
			out.Println(e.Policy, e.Kind, e.Reason)
		}
	}).Client()
	return m, err
}

func (m *member) keepCalling(ctx context.Context, url string) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	for err == nil && ctx.Err() == nil {
		if resp, err := m.client.Do(req); err == nil {
			m.sent.Add(1)
			_ = resp.Body.Close()
		}
	}
}

func (m *member) close() {
	m.client.CloseIdleConnections()
	_ = m.redis.Close()
}
