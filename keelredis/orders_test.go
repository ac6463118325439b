package keelredis_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
)

// newcomerSees returns the state in which a member that starts now finds the host.
func (f *fleet) newcomerSees() keel.State {
	g := f.guard("", time.Minute)
	_ = g.get(api)
	synctest.Sleep(ms)
	return g.state()
}

func TestAnOperatorsToolNeedsNoCallsAndMayExitAtOnce(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(1, time.Minute)[0]
		tool := func(command func(*keel.Breaker, ...string), keys ...string) keel.State {
			store, w := f.store()
			command(&keel.Breaker{Store: store}, keys...)
			w.cut.Store(true)
			synctest.Sleep(250 * ms)
			return g.state()
		}
		isolate, reset := (*keel.Breaker).Isolate, (*keel.Breaker).Reset
		assert.Equal(t, keel.Isolated, tool(isolate, "api.test"))
		assert.Equal(t, keel.Closed, tool(reset))
		assert.Equal(t, keel.Isolated, tool(isolate))
		assert.Equal(t, keel.Closed, tool(reset, api))
		assert.ErrorIs(t, g.get("https://other.test/"), keel.ErrCircuitOpen)
	})
}

func TestResetEndsAnOutageOnceAndNotTheNext(t *testing.T) {
	for name, keys := range map[string][]string{"one": {api}, "all": nil} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(t *testing.T, f *fleet) {
				g := f.guards(3, time.Hour)
				g[0].trip()
				g[1].trip()
				synctest.Sleep(10 * sec) // the voters are idle, and cannot withdraw
				g[2].Reset(keys...)
				assert.Equal(t, keel.Closed, f.newcomerSees())
				for _, each := range g {
					each.state()
					synctest.Sleep(sec)
					assert.Equal(t, keel.Closed, each.state())
				}

				late := f.guard("", time.Hour)
				late.cut.Store(true)
				late.trip()
				late.cut.Store(false)
				synctest.Sleep(sec)
				assert.Equal(t, keel.Open, late.state(), "the reset came before it started")
				g[0].trip()
				synctest.Sleep(sec)
				assert.Equal(t, keel.Open, g[2].state())
			})
		})
	}
}

func TestASecondResetCountsToo(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(2, time.Hour)
		for range 2 {
			g[0].trip()
			synctest.Sleep(sec)
			g[1].Reset(api)
			synctest.Sleep(sec)
			require.Equal(t, keel.Closed, g[0].state())
		}
	})
}

func TestAnOrderGivenWhileRedisIsAwayKeepsItsPlaceInTime(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(2, time.Minute)
		g[0].cut.Store(true)
		g[0].Isolate(api, "https://other.test")
		assert.Equal(t, keel.Isolated, g[0].state())
		synctest.Sleep(10 * sec)
		g[1].Reset(api)
		synctest.Sleep(10 * sec)

		g[0].cut.Store(false)
		g[1].state()
		synctest.Sleep(sec)
		for _, each := range g {
			assert.NoError(t, each.get(api))
			assert.ErrorIs(t, each.get("https://other.test"), keel.ErrCircuitOpen)
		}
		assert.Equal(t, []string{"unavailable", ""}, g[0].events.Reasons(keel.StoreFailed, keel.StoreRecovered))
	})
}

func TestAnOrderThatArrivesLateDoesNotUndoTheNext(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(1, time.Minute)[0]
		store, _ := f.store()
		g.Isolate()
		view, err := store.ExchangeCircuits(t.Context(), keel.CircuitReport{Member: "m"})
		require.NoError(t, err)
		require.Len(t, view.Orders, 1)
		g.Reset()
		synctest.Sleep(sec)
		_, err = store.ExchangeCircuits(t.Context(), keel.CircuitReport{Member: "m", Orders: view.Orders})
		require.NoError(t, err)
		assert.Equal(t, keel.Closed, f.newcomerSees())
	})
}

func TestAFlushLosesNoIsolation(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(2, time.Minute)
		g[0].Isolate(api)
		g[0].cut.Store(true)
		synctest.Sleep(20 * sec)
		f.flush()
		synctest.Sleep(sec)
		assert.Equal(t, keel.Isolated, g[1].state())
		assert.Equal(t, keel.Isolated, f.newcomerSees())
	})
}

func TestAMemberThatMissedAResetDoesNotUndoIt(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(2, time.Minute)
		g[0].Isolate(api)
		synctest.Sleep(sec)
		g[1].cut.Store(true)
		g[0].Reset(api)
		f.flush()
		g[1].cut.Store(false)
		synctest.Sleep(sec)
		assert.Equal(t, keel.Closed, g[1].state())
		assert.Equal(t, keel.Closed, f.newcomerSees())
	})
}

func TestAMemberThatHasSleptTakesTheStoresWord(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(1, time.Minute)[0]
		g.Isolate(api)
		g.cut.Store(true)
		synctest.Sleep(2 * time.Hour)
		f.flush() // and with it any reset
		g.cut.Store(false)
		g.state()
		synctest.Sleep(sec)
		assert.Equal(t, keel.Closed, g.state())
		assert.Equal(t, keel.Closed, f.newcomerSees())
	})
}

func TestResetWorksAfterRedissClockIsSetBack(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.guard("", sec).Isolate()
		tool := f.guard("", sec)
		tool.skew.Store(int64(-time.Hour))
		tool.Reset()
		assert.Equal(t, keel.Closed, f.newcomerSees())
	})
}

func TestAHookMayGiveOrders(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(2, time.Minute)
		store, _ := f.store()
		breaker := &keel.Breaker{Store: store}
		breaker.OnChange = func(key string, _, to keel.State) {
			if to == keel.Open {
				breaker.Isolate(key)
			}
		}
		newMember(t, nil, &f.host, breaker).timed(t)
		g[0].trip()
		g[1].trip()
		synctest.Sleep(sec)
		assert.Equal(t, keel.Isolated, g[0].state())
	})
}

// Whatever is cut off or flushed on the way, members end as one Breaker would.
func TestMembersAgreeOnTheLastOrders(t *testing.T) {
	t.Parallel()
	server, urls := startRedis(t), []string{api, "https://other.test/"}
	type step struct{ member, action, keys int }
	steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{rapid.IntRange(0, 2).Draw(t, "member"), rapid.IntRange(0, 4).Draw(t, "action"), rapid.IntRange(0, 2).Draw(t, "keys")}
	}), 3, 12)

	rapid.Check(t, func(rt *rapid.T) {
		script := steps.Draw(rt, "steps")
		var want, got []bool
		onServer(t, server, func(t *testing.T, f *fleet) {
			g, model := f.guards(3, time.Minute), &keel.Breaker{}
			for _, s := range script {
				switch m, keys := g[s.member], [][]string{nil, urls[:1], urls[1:]}[s.keys]; s.action {
				case 0:
					m.Isolate(keys...)
					model.Isolate(keys...)
				case 1:
					m.Reset(keys...)
					model.Reset(keys...)
				case 2:
					f.flush()
				default:
					m.cut.Store(!m.cut.Load())
				}
				synctest.Sleep(110 * ms)
			}
			for _, m := range g {
				m.cut.Store(false)
			}
			synctest.Sleep(sec)
			alone := newMember(t, nil, &f.host, model)
			for _, m := range g {
				for _, url := range urls {
					_, err := m.do(t.Context(), http.MethodGet, url)
					want, got = append(want, alone.get(url) == nil), append(got, err == nil)
				}
			}
		})
		require.Equal(rt, want, got)
	})
}
