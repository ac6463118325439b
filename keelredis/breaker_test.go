package keelredis_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
)

// A guard is a member with a Breaker, and a network of its own.
type guard struct {
	*member
	*keel.Breaker
	host host
}

func (f *fleet) guard(name string, breakFor time.Duration) *guard {
	store, w := f.store()
	g := &guard{Breaker: &keel.Breaker{Name: name, ConsecutiveFailures: 3, BreakFor: breakFor, Store: store}}
	g.member = newMember(f.t, w, &g.host, g.Breaker)
	return g
}

// guards returns members that have each made a call.
func (f *fleet) guards(n int, breakFor time.Duration) (all []*guard) {
	for range n {
		g := f.guard("", breakFor)
		require.NoError(f.t, g.get(api))
		all = append(all, g)
	}
	synctest.Sleep(0)
	return all
}

func (g *guard) trip() {
	g.host.answer(http.StatusServiceUnavailable)
	for g.get(api) == nil { //nolint:revive // the calls are the work
	}
}

func (g *guard) state() keel.State { return g.States()[apiOrigin] }

// keepCalling has each of guards call ten times a second for d.
func keepCalling(d time.Duration, guards ...*guard) {
	for range d / (100 * ms) {
		for _, g := range guards {
			_ = g.get(api)
		}
		synctest.Sleep(100 * ms)
	}
}

func TestTwoMembersOpenTheFleetAndOneDoesNot(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g, other := f.guards(3, time.Minute), f.guard("other", time.Minute)
		g[0].trip()
		keepCalling(3*sec, g[0], g[1], g[2], other)
		assert.Equal(t, keel.Closed, g[2].state())

		g[1].trip()
		synctest.Sleep(500 * ms)
		assert.Equal(t, []string{"fleet"}, g[2].events.Reasons(keel.CircuitChanged))
		err := g[2].get(api)
		require.ErrorIs(t, err, keel.ErrCircuitOpen)
		assert.ErrorContains(t, err, "Breaker.Store")
		assert.NoError(t, g[2].get("https://well.test/"))
		assert.NoError(t, other.get(api))
	})
}

func TestIdleAndNewMembersCatchUp(t *testing.T) {
	for name, cause := range map[string]func([]*guard){
		"outage":        func(g []*guard) { g[0].trip(); g[1].trip() },
		"isolation":     func(g []*guard) { g[0].Isolate("api.test") },
		"isolation all": func(g []*guard) { g[0].Isolate() },
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(t *testing.T, f *fleet) {
				g := f.guards(3, time.Minute)
				synctest.Sleep(10 * sec)
				cause(g)
				synctest.Sleep(10 * sec)
				for _, late := range []*guard{g[2], f.guard("", time.Minute)} {
					require.NoError(t, late.get("https://well.test/"))
					synctest.Sleep(ms)
					assert.ErrorIs(t, late.get(api), keel.ErrCircuitOpen)
				}
			})
		})
	}
}

func TestFollowersDoNotVote(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(5, sec)
		for _, follower := range g[2:] {
			follower.host.answer(http.StatusBadGateway)
		}
		g[0].trip()
		g[1].trip()
		synctest.Sleep(500 * ms)
		keepCalling(3*sec, g...)
		g[0].host.answer(http.StatusOK)
		keepCalling(2*sec, g...)

		fresh := f.guard("", sec)
		keepCalling(sec, fresh)
		assert.Empty(t, fresh.events.Events(keel.CircuitChanged))
	})
}

func TestTheFleetRecoversWithItsHost(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g, late := f.guards(3, 10*sec), f.guard("", time.Hour)
		g[0].trip()
		synctest.Sleep(4 * sec)
		g[1].trip()
		keepCalling(5*sec, g[0], g[1], g[2], late)
		require.Equal(t, keel.Open, late.state())

		g[0].host.answer(http.StatusOK)
		g[1].host.answer(http.StatusOK)
		keepCalling(2*sec, g[0], g[1], g[2], late)
		for _, each := range append(g, late) {
			assert.Equal(t, keel.Closed, each.state())
		}
	})
}

func TestAMemberWhoseProbeSucceedsStaysClosed(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(3, sec)
		g[0].trip()
		g[1].trip()
		keepCalling(10*sec, g...)
		assert.Equal(t, []string{"fleet", "break_over", "probe_succeeded"}, g[2].events.Reasons(keel.CircuitChanged))
	})
}

func TestVotesLapseWhenTheirMembersStopCalling(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g, patient := f.guards(2, sec), f.guard("", time.Hour)
		g[0].trip()
		g[1].trip()
		keepCalling(5*sec, patient)
		assert.Equal(t, keel.Open, patient.state())
		keepCalling(2*sec, patient)
		assert.Equal(t, keel.Closed, patient.state())
	})
}

func TestAnOutageOutlastsAFlush(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(3, time.Minute)
		g[0].trip()
		g[1].trip()
		keepCalling(sec, g...)
		f.flush()
		keepCalling(4*sec, g...)
		assert.Equal(t, []string{"fleet"}, g[2].events.Reasons(keel.CircuitChanged))
		assert.Equal(t, []string{"wiped"}, g[2].events.Reasons(keel.StoreFailed))
	})
}

func TestAnOutageSpreadsRightAfterAFlush(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(3, time.Minute)
		f.flush()
		g[0].trip()
		g[1].trip()
		synctest.Sleep(500 * ms)
		assert.Equal(t, keel.Open, g[2].state())
	})
}

func TestExchangesIgnoreHealthyHostsAndEndWhenIdle(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guard("", sec)
		synctest.Sleep(time.Minute)
		assert.Zero(t, g.trips.Load())
		for i := range 2000 {
			require.NoError(t, g.get(fmt.Sprintf("https://host%d.test/", i)))
		}
		synctest.Sleep(time.Minute)
		assert.InDelta(t, 21, g.trips.Load(), 1)
		stored := dump(t, f.admin)
		assert.Len(t, stored, 1)
		assert.Less(t, len(fmt.Sprint(stored)), 150)
	})
}

func TestManyHostsInTroubleAreAllShared(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(3, time.Minute)
		const hosts = 300
		for _, voter := range g[:2] {
			voter.host.answer(http.StatusBadGateway)
			for i := range 3 * hosts {
				require.NoError(t, voter.get(fmt.Sprintf("https://host%d.test/", i%hosts)))
			}
		}
		synctest.Sleep(800 * ms)
		for i := range hosts {
			require.ErrorIs(t, g[2].get(fmt.Sprintf("https://host%d.test/", i)), keel.ErrCircuitOpen)
		}
	})
}

func TestTheOldPointerControlsTheFleetAfterAnUpdate(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		g := f.guards(2, time.Minute)
		first, firstWire := f.store()
		old := &keel.Breaker{Store: first}
		registry, err := keel.NewRegistry(&f.host, keel.Routes{"*": keel.NewChain(old)})
		require.NoError(t, err)
		m := &member{transport: registry}
		m.timed(t)
		synctest.Sleep(0)

		second, secondWire := f.store()
		require.NoError(t, registry.Update(keel.Routes{"*": keel.NewChain(&keel.Breaker{ConsecutiveFailures: 1, Store: second})}))
		firstWire.cut.Store(true)
		old.Isolate(api)
		synctest.Sleep(300 * ms)
		assert.Equal(t, keel.Isolated, g[0].state())
		g[0].Reset(api)
		synctest.Sleep(300 * ms)
		assert.Equal(t, keel.Closed, old.States()[apiOrigin])

		f.host.answer(http.StatusBadGateway)
		m.timed(t)
		g[0].trip()
		synctest.Sleep(500 * ms)
		assert.Equal(t, keel.Open, g[1].state())

		require.NoError(t, registry.Update(keel.Routes{"*": keel.NewChain(&keel.Breaker{})}))
		trips := secondWire.trips.Load()
		old.Isolate()
		synctest.Sleep(sec)
		assert.Equal(t, trips, secondWire.trips.Load())
	})
}
