package main

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// rehearse plays a scene in virtual time, at the scale that it is written in.
func rehearse(t *testing.T, name string) (r record) {
	t.Helper()
	sc, ok := find(allScenes(), name)
	require.True(t, ok)
	synctest.Test(t, func(t *testing.T) {
		rec := &recorder{clock: clockAt(1)}
		require.NoError(t, perform(t.Context(), sc, httptestutil.Config{InMemory: true}, rec))
		r = rec.snapshot()
	})
	return r
}

type counts = map[mark]int

func callsOf(r record) []span    { return r.in(lane{calls, "api"}) }
func requestsOf(r record) []span { return r.in(lane{requests, "api"}) }

// between returns the spans that began from one time up to another.
func between(spans []span, from, to time.Duration) []span {
	return slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return s.from < from || s.from >= to })
}

func cueTime(t *testing.T, r record, text string) time.Duration {
	t.Helper()
	i := slices.IndexFunc(r.cues, func(c cue) bool { return c.text == text })
	require.NotEqual(t, -1, i, "no cue %q", text)
	return r.cues[i].at
}

func statesOf(r record) (states []keel.State) {
	for _, c := range r.changes {
		states = append(states, c.to)
	}
	return states
}

func TestWithNoPolicyThreeCallsPassInEachWindow(t *testing.T) {
	r := rehearse(t, "no-policy")
	for from := time.Duration(0); from < 15*time.Second; from += 5 * time.Second {
		assert.Equal(t, counts{succeeded: 3, failure: 7}, tally(between(callsOf(r), from, from+5*time.Second)))
	}
}

func TestRetryingAtOnceOnlyAddsLoad(t *testing.T) {
	r := rehearse(t, "retry-at-once")
	assert.Equal(t, counts{succeeded: 9, failure: 21}, tally(callsOf(r)))
	assert.Equal(t, counts{succeeded: 9, failure: 4 * 21}, tally(requestsOf(r)))
}

func TestThreeSpacedRetriesAreNotEnough(t *testing.T) {
	r := rehearse(t, "wait-and-retry")
	assert.Equal(t, counts{succeeded: 10, failure: 9}, tally(callsOf(r)))
	assert.Equal(t, 600*time.Millisecond, callsOf(r)[3].to-callsOf(r)[3].from)
}

func TestEnoughRetriesGetEveryCallThrough(t *testing.T) {
	assert.Equal(t, counts{succeeded: 10}, tally(callsOf(rehearse(t, "enough-retries"))))
}

func TestRetryingForeverEndsTheMomentItIsCancelled(t *testing.T) {
	r := rehearse(t, "forever")
	require.Equal(t, counts{succeeded: 9, cancelled: 1}, tally(callsOf(r)))
	assert.Equal(t, cueTime(t, r, "cancel"), callsOf(r)[9].to)
}

func TestExponentialBackoffSucceedsWithFewerRequests(t *testing.T) {
	perCall := func(r record) float64 { return float64(len(requestsOf(r))) / float64(len(callsOf(r))) }
	r := rehearse(t, "exponential")
	assert.Equal(t, counts{succeeded: len(callsOf(r))}, tally(callsOf(r)))
	assert.Less(t, perCall(r), perCall(rehearse(t, "enough-retries"))/2)
}

func TestNothingIsSentWhileTheCircuitIsOpen(t *testing.T) {
	r := rehearse(t, "breaker")
	require.Equal(t, []keel.State{keel.Open, keel.HalfOpen, keel.Closed, keel.Open, keel.HalfOpen, keel.Closed}, statesOf(r))
	for i, c := range r.changes {
		if c.to == keel.Open {
			probe := r.changes[i+1].at
			assert.GreaterOrEqual(t, probe-c.at, 3*time.Second)
			assert.Empty(t, between(requestsOf(r), c.at+1, probe))
		}
	}
	assert.Equal(t, counts{succeeded: 7, failure: 2, refused: 10}, tally(callsOf(r)))
	assert.Equal(t, counts{succeeded: 7, failure: 8}, tally(requestsOf(r)))
}

func TestNestedChainsDoTheSame(t *testing.T) {
	assert.Equal(t, rehearse(t, "breaker"), rehearse(t, "wrap"))
}

func TestFallbacksReplaceEveryFailure(t *testing.T) {
	answers := map[string]int{}
	for _, call := range callsOf(rehearse(t, "fallbacks")) {
		answers[call.body]++
	}
	assert.Equal(t, map[string]int{
		"hello":                                 7,
		"please try again later (any error)":    2,
		"please try again later (circuit open)": 10,
	}, answers)
}

func TestAHangingCallGetsTheFallbackAfterTwoSeconds(t *testing.T) {
	r := rehearse(t, "timeout")
	assert.Equal(t, counts{fellBack: 3}, tally(callsOf(r)))
	for _, call := range callsOf(r) {
		assert.Equal(t, 2*time.Second, call.to-call.from)
	}
}

func TestTheGoodServiceStarvesOnlyWhileSlotsAreShared(t *testing.T) {
	r := rehearse(t, "bulkheads")
	good, hanging, split := r.in(lane{calls, "good"}), r.in(lane{requests, "hanging"}), cueTime(t, r, "4 each")
	assert.Equal(t, counts{succeeded: 8, refused: 6}, tally(between(good, 0, split)))
	assert.Equal(t, counts{succeeded: 14}, tally(between(good, split, time.Minute)))
	assert.Len(t, between(hanging, 0, split), 8)
	assert.Len(t, between(hanging, split, time.Minute), 4)
}

func TestARateLimitAvoidsNearlyEvery429(t *testing.T) {
	got := tally(requestsOf(rehearse(t, "rate-limit")))
	assert.GreaterOrEqual(t, got[succeeded], 9)
	assert.LessOrEqual(t, got[failure], 1)
}

func TestARenewedHeaderPassesOnTheSecondAttempt(t *testing.T) {
	r := rehearse(t, "reauthorise")
	assert.Equal(t, counts{succeeded: 1}, tally(callsOf(r)))
	assert.Equal(t, counts{failure: 1, succeeded: 1}, tally(requestsOf(r)))
}

func TestHedgingCutsTheSlowestCall(t *testing.T) {
	r := rehearse(t, "hedge")
	assert.Equal(t, counts{succeeded: 16}, tally(callsOf(r)))
	assert.Equal(t, counts{succeeded: 16, cancelled: 4}, tally(requestsOf(r)))
	assert.Equal(t, []string{"The slowest call took 2.5s without Hedge, and 0.5s with it."}, r.remarks)
}

func TestFailoverLosesNoCallAndComesBack(t *testing.T) {
	r := rehearse(t, "failover")
	assert.Equal(t, counts{succeeded: 28}, tally(r.in(lane{calls, "main"})))
	assert.Equal(t, counts{succeeded: 12, failure: 4}, tally(r.in(lane{requests, "main"})))
	backup := r.in(lane{requests, "backup"})
	assert.Equal(t, backup, between(backup, cueTime(t, r, "main fails"), cueTime(t, r, "it heals")+2*time.Second))
}

func TestTheCacheSparesTheServerAndOutlastsItsOutage(t *testing.T) {
	r := rehearse(t, "cache")
	assert.Equal(t, counts{succeeded: 6, fromCache: 16, stale: 8}, tally(callsOf(r)))
	assert.Equal(t, counts{succeeded: 6, failure: 8}, tally(requestsOf(r)))
}

func TestAnOpenCircuitSurvivesANewConfigFile(t *testing.T) {
	r := rehearse(t, "live-settings")
	require.Equal(t, []keel.State{keel.Open, keel.HalfOpen, keel.Closed}, statesOf(r))
	opened, applied, probed := r.changes[0].at, cueTime(t, r, "applied"), r.changes[1].at
	assert.GreaterOrEqual(t, probed-opened, 6*time.Second)
	assert.Empty(t, between(requestsOf(r), opened+1, probed))

	before, after := between(callsOf(r), opened+1, applied), between(callsOf(r), applied+1, probed)
	assert.Equal(t, counts{refused: len(before)}, tally(before))
	assert.Equal(t, counts{fellBack: len(after)}, tally(after))
}

func TestTheChainAbsorbsEveryInjectedFault(t *testing.T) {
	r := rehearse(t, "chaos")
	n := len(r.in(lane{row: faults}))
	assert.GreaterOrEqual(t, n, 4)
	assert.Equal(t, counts{succeeded: len(callsOf(r))}, tally(callsOf(r)))
	assert.Equal(t, []string{fmt.Sprintf("The chain absorbed %d of the %d faults injected.", n, n)}, r.remarks)
}

func TestFaultsThatReachTheCallerAreNotCountedAsAbsorbed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sc, rec := injectChaos(), &recorder{clock: clockAt(1)}
		sc.chain = func(c clock) keel.Chain { return injectChaos().chain(c).Tune(&keel.Retry{MaxAttempts: 1}) }
		require.NoError(t, perform(t.Context(), sc, httptestutil.Config{InMemory: true}, rec))
		r := rec.snapshot()
		assert.Equal(t, []string{fmt.Sprintf("The chain absorbed 0 of the %d faults injected.", tally(callsOf(r))[failure])}, r.remarks)
	})
}
