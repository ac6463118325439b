package keelredis_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/keelredis"
)

func (f *fleet) limited(limit *keel.RateLimit, options ...keelredis.Option) *member {
	store, w := f.store(options...)
	limit.Store = store
	return newMember(f.t, w, &f.host, limit)
}

// press has each member call for d with its number of workers, and returns the calls that each made.
func press(t *testing.T, d time.Duration, members []*member, workers ...int) []int {
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(d, cancel).Stop()
	var wg sync.WaitGroup
	sent := make([]atomic.Int64, len(members))
	for i, m := range members {
		for range workers[i%len(workers)] {
			wg.Go(func() {
				for ctx.Err() == nil {
					if _, err := m.do(ctx, http.MethodGet, api); err == nil {
						sent[i].Add(1)
					} else {
						assert.ErrorIs(t, err, context.Canceled)
					}
				}
			})
		}
	}
	wg.Wait()
	counts := make([]int, len(members))
	for i := range sent {
		counts[i] = int(sent[i].Load())
	}
	return counts
}

func TestMembersTakeTurnsWhateverTheirNumberOfCallers(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		var members []*member
		for range 4 {
			members = append(members, f.limited(&keel.RateLimit{PerSecond: 40, Burst: 1}))
		}
		for i, sent := range press(t, 3*sec, members, 1, 2, 10, 100) {
			assert.InDelta(t, 30, sent, 2)
			assert.LessOrEqual(t, members[i].trips.Load(), int64(sent+3), "one for each call, and those that were cancelled")
		}
		assert.InDelta(t, 120, f.host.calls.Load(), 1)
	})
}

func TestAHighRateIsNotHeldBackByRoundTrips(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		m := f.limited(&keel.RateLimit{PerSecond: 10_000, Burst: 100})
		m.latency.Store(int64(2 * ms))
		assert.InEpsilon(t, 5100, press(t, 500*ms, []*member{m}, 500)[0], 0.03)
		assert.Less(t, m.trips.Load(), int64(100))
	})
}

func TestBucketsAreSharedByPrefixNameAndKeyAlone(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		one := func(prefix, name, key string) error {
			return f.limited(&keel.RateLimit{
				Name: name, PerSecond: 0.01, MaxWait: keel.NoWait, Key: func(*http.Request) string { return key },
			}, keelredis.WithPrefix(prefix)).get(api)
		}
		distinct := [][3]string{{"p", "", ""}, {"q", "", ""}, {"p", "a", ""}, {"p", "", "a"}, {"p", "a", "b"}, {"p", "ab", ""}, {"p", "a", "}{\n"}}
		for _, names := range distinct {
			require.NoError(t, one(names[0], names[1], names[2]), names)
		}
		for _, names := range distinct {
			var refusal *keel.Error
			require.ErrorAs(t, one(names[0], names[1], names[2]), &refusal, names)
			assert.ErrorIs(t, refusal, keel.ErrRateLimited)
			assert.InDelta(t, 100*sec, refusal.RetryAfter, float64(ms))
		}
	})
}

func TestCallsThatGiveUpCostNothing(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		a, b := f.limited(&keel.RateLimit{PerSecond: 1}), f.limited(&keel.RateLimit{PerSecond: 1})
		assert.Equal(t, []int{1}, press(t, 300*ms, []*member{a}, 20))
		synctest.Sleep(0)

		before := a.trips.Load()
		for range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
			_, err := a.do(ctx, http.MethodGet, api)
			cancel()
			require.ErrorIs(t, err, keel.ErrRateLimited)
		}
		assert.Equal(t, before+1, a.trips.Load(), "refusals need no more asking")
		assert.InDelta(t, 700*ms, b.timed(t), float64(ms))
		assert.Equal(t, 1, b.events.Count(keel.Waited))
		assert.Zero(t, a.events.Count(keel.StoreFailed))
	})
}

func TestATokenIsNotReturnedFromUnderAnother(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		a, b := f.limited(&keel.RateLimit{PerSecond: 1}), f.limited(&keel.RateLimit{PerSecond: 1})
		var wg sync.WaitGroup
		wg.Go(func() { press(t, 300*ms, []*member{a}, 1) })
		synctest.Sleep(100 * ms)
		wg.Go(func() { assert.InDelta(t, 1900*ms, b.timed(t), float64(ms)) })
		synctest.Sleep(400 * ms)
		assert.InDelta(t, 2500*ms, a.timed(t), float64(ms))
		wg.Wait()
	})
}

func TestExtremeRatesWork(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		for i, c := range []struct {
			limit  *keel.RateLimit
			passes int
		}{
			{&keel.RateLimit{PerSecond: 5e-324}, 1},
			{&keel.RateLimit{PerSecond: 1e300}, 3},
			{&keel.RateLimit{PerSecond: 1, Burst: math.MaxInt, MaxWait: math.MaxInt64}, 3},
		} {
			c.limit.Name = fmt.Sprint(i)
			m := f.limited(c.limit)
			for n := range 3 {
				assert.Equal(t, n < c.passes, m.get(api) == nil, c.limit)
			}
			assert.Empty(t, m.events.Events(keel.StoreFailed), c.limit)
		}
	})
}

func TestMembersKeepToTheirShareWhileRedisIsAway(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		var members []*member
		for _, own := range []float64{0, 0, 0, 3} {
			members = append(members, f.limited(&keel.RateLimit{PerSecond: 40, Burst: 1, LocalPerSecond: own}))
		}
		press(t, sec, members, 2)
		members = append(members, f.limited(&keel.RateLimit{PerSecond: 40, Burst: 1}))
		for _, m := range members {
			m.cut.Store(true)
		}
		assert.InDeltaSlice(t, []int{100, 100, 100, 30, 40}, press(t, 10*sec, members, 2), 2)

		for _, m := range members {
			m.cut.Store(false)
		}
		press(t, 500*ms, members, 2)
		assert.InDeltaSlice(t, []int{16, 16, 16, 16, 16}, press(t, 2*sec, members, 2), 2)
		for _, m := range members {
			assert.Equal(t, []string{"unavailable", ""}, m.events.Reasons(keel.StoreFailed, keel.StoreRecovered))
			assert.ErrorIs(t, m.events.Events(keel.StoreFailed)[0].Err, errCut)
		}
	})
}

func TestOneCallWaitsForASlowRedisAndLaterOnesDoNot(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		m := f.limited(&keel.RateLimit{PerSecond: 1000, FollowServer: true})
		m.latency.Store(int64(3 * sec))
		assert.LessOrEqual(t, m.timed(t), 50*ms)
		for range 100 {
			assert.Zero(t, m.timed(t))
			synctest.Sleep(50 * ms)
		}
		m.latency.Store(0)
		synctest.Sleep(4 * sec)
		assert.Equal(t, 1, m.events.Count(keel.StoreRecovered))
		synctest.Sleep(10 * sec)
	})
}

func TestAnImpatientCallerOutlivesASlowRedisAndDoesNotCondemnIt(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		m := f.limited(&keel.RateLimit{PerSecond: 1000})
		m.latency.Store(int64(30 * ms))
		ctx, cancel := context.WithTimeout(t.Context(), 20*ms)
		defer cancel()
		_, err := m.do(ctx, http.MethodGet, api)
		require.NoError(t, err)
		synctest.Sleep(sec)
		assert.Equal(t, 30*ms, m.timed(t))
		assert.Zero(t, m.events.Count(keel.StoreFailed))
	})
}

func TestImpatientCallersGoAheadOnlyWithinTheMembersShare(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		m := f.limited(&keel.RateLimit{PerSecond: 100, LocalPerSecond: 1})
		m.latency.Store(int64(30 * ms))
		took := make([]time.Duration, 2)
		var wg sync.WaitGroup
		for i := range took {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 50*ms)
				defer cancel()
				began := time.Now()
				_, err := m.do(ctx, http.MethodGet, api)
				assert.NoError(t, err)
				took[i] = time.Since(began)
			})
		}
		wg.Wait()
		assert.ElementsMatch(t, []time.Duration{25 * ms, 30 * ms}, took)
		synctest.Sleep(sec) // the spare token goes back
	})
}

func TestAMemberThatWasIdleDoesNotSuspectAFlush(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		m := f.limited(&keel.RateLimit{PerSecond: 10})
		for _, idle := range []time.Duration{0, 10 * sec, 31 * sec, 50 * sec, time.Hour} {
			synctest.Sleep(idle)
			m.timed(t)
		}
		assert.Zero(t, m.events.Count(keel.StoreFailed))
	})
}

func TestAFlushedBucketIsReported(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		m := f.limited(&keel.RateLimit{PerSecond: 10})
		m.timed(t)
		m.timed(t)
		f.flush()
		m.timed(t)
		assert.Equal(t, []string{"wiped"}, m.events.Reasons(keel.StoreFailed))
	})
}

func TestAPauseReachesAllWithTheSameCredential(t *testing.T) {
	for _, perSecond := range []float64{0, 100} {
		t.Run(fmt.Sprint(perSecond), func(t *testing.T) {
			inFleet(t, func(t *testing.T, f *fleet) {
				follower := func(name string) *member {
					return f.limited(&keel.RateLimit{Name: name, PerSecond: perSecond, FollowServer: true})
				}
				asked, busy, alice := follower(""), follower(""), []string{"Authorization", "alice"}
				busy.timed(t, alice...)
				f.host.answer(http.StatusTooManyRequests, "Retry-After", "10")
				asked.timed(t, alice...)
				f.host.answer(http.StatusOK)
				synctest.Sleep(sec)
				f.flush() // the member who was asked says it again
				synctest.Sleep(sec)

				assert.Zero(t, busy.timed(t, "Authorization", "bob"))
				assert.Zero(t, follower("other").timed(t, alice...))
				var wg sync.WaitGroup
				for _, m := range []*member{busy, follower("")} {
					wg.Go(func() {
						assert.InDelta(t, 8*sec, m.timed(t, alice...), float64(ms))
						assert.Equal(t, []string{"fleet"}, m.events.Reasons(keel.QuotaPaused))
					})
				}
				wg.Wait()
			})
		})
	}
}

func TestALongerPauseReplacesAShorterOne(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, _ := f.store()
		for _, c := range []struct{ told, want time.Duration }{{5 * sec, 5 * sec}, {sec, 5 * sec}, {time.Hour, time.Hour}} {
			pauses, err := store.ExchangePauses(t.Context(), "", map[string]time.Duration{"0a": c.told})
			require.NoError(t, err)
			assert.Equal(t, map[string]time.Duration{"0a": c.want}, pauses)
		}
	})
}

func TestAPauseThatGrowsIsSharedAgain(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, w := f.store()
		slowly := keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.Method == http.MethodPost {
				time.Sleep(2 * sec)
			}
			return next.RoundTrip(req)
		})
		asked := newMember(t, w, &f.host, &keel.RateLimit{FollowServer: true, Store: store}, slowly)
		go asked.do(t.Context(), http.MethodPost, api) //nolint:errcheck // only its answer's header matters
		synctest.Sleep(0)
		f.host.answer(http.StatusTooManyRequests, "Retry-After", "5")
		asked.timed(t)
		f.host.answer(http.StatusTooManyRequests, "Retry-After", "20")
		synctest.Sleep(3 * sec)

		f.host.answer(http.StatusOK)
		assert.InDelta(t, 19*sec, f.limited(&keel.RateLimit{FollowServer: true}).timed(t), float64(ms))
	})
}

func TestAPauseHoldsCallsThatWereWaitingForTokens(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		a := f.limited(&keel.RateLimit{PerSecond: 1, FollowServer: true})
		b := f.limited(&keel.RateLimit{PerSecond: 1, FollowServer: true})
		f.host.answer(http.StatusServiceUnavailable, "Retry-After", "5")
		asked := f.limited(&keel.RateLimit{FollowServer: true})
		a.timed(t, "Authorization", "somebody else")
		time.AfterFunc(100*ms, func() { assert.NoError(t, asked.get(api)) })
		assert.InDelta(t, 5100*ms, b.timed(t), float64(ms))
	})
}

func TestARateLimitGoesOnSharingAfterAnUpdate(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, _ := f.store()
		routes := func(perSecond float64) keel.Routes {
			return keel.Routes{"*": keel.NewChain(&keel.RateLimit{PerSecond: perSecond, Burst: 1, FollowServer: true, Store: store})}
		}
		registry, err := keel.NewRegistry(&f.host, routes(1))
		require.NoError(t, err)
		m := &member{transport: registry}
		m.timed(t)
		require.NoError(t, registry.Update(routes(4)))
		assert.InDelta(t, 250*ms, m.timed(t), float64(ms))
		synctest.Sleep(sec)
		assert.Equal(t, &keel.RateStatus{PerSecond: 4, Available: 1}, registry.Status()[0].Keys[0].Rate)
	})
}
