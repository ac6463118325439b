package keelredis_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/keelredis"
)

// everything returns a chain with each policy that can use store.
func everything(store *keelredis.Store) keel.Chain {
	return keel.NewChain(
		&cache.Policy{TTL: time.Minute, Store: store},
		&keel.RateLimit{PerSecond: 1e5, FollowServer: true, Store: store},
		&keel.Breaker{Store: store},
	)
}

// storeNews keeps each policy's last word on its Store.
type storeNews struct{ last sync.Map }

func (n *storeNews) observe(_ context.Context, e keel.Event) {
	if e.Kind == keel.StoreRecovered || e.Kind == keel.StoreFailed && e.Err != nil {
		n.last.Store(e.Policy, e.Kind)
	}
}

func (n *storeNews) await(t *testing.T, kind keel.Kind) {
	t.Helper()
	eventually(t, string(kind), func() bool {
		limit, _ := n.last.Load("ratelimit")
		breaker, _ := n.last.Load("breaker")
		return limit == kind && breaker == kind
	})
}

func TestFreezingKillingAndRestartingRedisFailsNoCall(t *testing.T) {
	t.Parallel()
	server, origin := startRedis(t), httptestutil.NewServer(t, httptestutil.OK("hello"))
	var news storeNews
	transport, err := everything(keelredis.New(server.client(t))).Observe(news.observe).Wrap(origin.Transport())
	require.NoError(t, err)
	m := &member{transport: transport}

	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	var calls atomic.Int64
	for range 8 {
		wg.Go(func() {
			for tick := time.Tick(20 * ms); ctx.Err() == nil; <-tick {
				n := calls.Add(1)
				method := []string{http.MethodGet, http.MethodGet, http.MethodPut}[n%3]
				body, err := m.do(t.Context(), method, fmt.Sprint(origin.URL, "/", n%10))
				assert.NoError(t, err)
				assert.Equal(t, "hello", body)
			}
		})
	}
	loadGoesOn := func(until keel.Kind) {
		news.await(t, until)
		target := calls.Load() + 200
		eventually(t, "calls go on", func() bool { return calls.Load() > target })
	}

	eventually(t, "calls begin", func() bool { return calls.Load() > 50 })
	thaw := server.freeze()
	loadGoesOn(keel.StoreFailed)
	thaw()
	loadGoesOn(keel.StoreRecovered)
	server.kill()
	loadGoesOn(keel.StoreFailed)
	server.restart()
	loadGoesOn(keel.StoreRecovered)
	t.Logf("%d calls", calls.Load())
}

// A gauge counts the commands that a client is running.
type gauge struct {
	wire
	running atomic.Int64
}

func (g *gauge) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "hello" {
			g.running.Add(1)
			defer g.running.Add(-1)
		}
		return next(ctx, cmd)
	}
}

func TestAFrozenRedisHoldsNoCallerAndFewGoroutines(t *testing.T) {
	t.Parallel()
	server, commands := startRedis(t), new(gauge)
	client := redis.NewClient(&redis.Options{Addr: server.addr, ReadTimeout: -1}) // it would wait for ever
	defer client.Close()                                                          //nolint:errcheck // nothing to save
	client.AddHook(commands)
	store := keelredis.New(client)
	defer server.freeze()()

	var wg sync.WaitGroup
	for range 2000 {
		wg.Go(func() {
			_, err := store.GetEntry(t.Context(), "a", "b")
			assert.ErrorContains(t, err, "keelredis: ")
		})
	}
	wg.Wait()
	for range 20 {
		_, err := store.ExchangeCircuits(t.Context(), keel.CircuitReport{})
		require.Error(t, err)
	}
	assert.LessOrEqual(t, commands.running.Load(), int64(256+4))
}

func TestACallerWhoLeavesSaysNothingAboutRedis(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, w := f.store()
		leaveEarly := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), ms)
			defer cancel()
			_, err := store.GetEntry(ctx, "a", "b")
			synctest.Sleep(sec)
			return err
		}
		w.latency.Store(int64(30 * ms))
		require.ErrorIs(t, leaveEarly(), context.DeadlineExceeded)
		_, err := store.GetEntry(t.Context(), "a", "b")
		require.NoError(t, err)

		w.latency.Store(int64(300 * ms))
		require.ErrorIs(t, leaveEarly(), context.DeadlineExceeded)
		began := time.Now()
		_, err = store.GetEntry(t.Context(), "a", "b")
		require.ErrorContains(t, err, "no answer in time")
		assert.Zero(t, time.Since(began))
		synctest.Sleep(sec)
	})
}

func TestKeysAreValidOnACluster(t *testing.T) {
	t.Parallel()
	if !haveRedis(t) {
		t.Skip("miniredis does not enforce slots")
	}
	server := startRedis(t, "--cluster-enabled", "yes", "--cluster-port", freePort(t), "--cluster-announce-ip", "127.0.0.1")
	admin, ctx := server.client(t), t.Context()
	require.NoError(t, admin.ClusterAddSlotsRange(ctx, 0, 16383).Err())
	eventually(t, "the cluster is up", func() bool { return admin.Set(ctx, "up", 1, time.Minute).Err() == nil })
	require.ErrorContains(t, admin.MGet(ctx, "a", "b").Err(), "CROSSSLOT")
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.addr}})
	defer client.Close() //nolint:errcheck // nothing to save

	for _, text := range []string{"", "{}", "}{", "a{b", "{a}"} {
		store := keelredis.New(client, keelredis.WithPrefix(text))
		// A busy machine may make a round trip late, but cannot make a wrong one right.
		eventually(t, "every command works with "+text, func() bool {
			return !slices.ContainsFunc(useEveryCommand(ctx, store, text), func(err error) bool { return err != nil })
		})
	}
}

func useEveryCommand(ctx context.Context, store *keelredis.Store, name string) []error {
	claim := keel.TokenClaim{Policy: name, Key: "0a", Member: "m", PerSecond: 2, Burst: 10, Count: 3}
	grant, takeErr := store.TakeTokens(ctx, claim)
	_, pausesErr := store.ExchangePauses(ctx, name, map[string]time.Duration{"0b": time.Minute})
	_, circuitsErr := store.ExchangeCircuits(ctx, keel.CircuitReport{Policy: name, Member: "m", Votes: map[string]time.Duration{"0c": sec}})
	_, getErr := store.GetEntry(ctx, "0d", "0e")
	return []error{
		takeErr, pausesErr, circuitsErr, getErr,
		store.ReturnTokens(ctx, claim, grant, 1),
		store.SetEntry(ctx, cache.Entry{Resource: "0d", Variant: "0e", Value: []byte("value"), TTL: time.Hour}),
		store.DropEntries(ctx, "0f", "10"),
	}
}
