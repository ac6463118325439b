package promises_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

const ms = time.Millisecond

// A scenario is one case: a chain, two replicas of a service, and their callers.
type scenario struct {
	http2      bool
	overClient bool // the base is an http.Client, whose errors quote the URL
	observed   bool
	layers     []layer // outermost first
	replicas   [2]replica
	callers    []caller
}

// A replica is how one server behaves.
type replica struct {
	answers          []answer      // played in a cycle
	downAt, downTime time.Duration // it refuses connections, if downTime is set
}

// An answer is how a server treats one request.
type answer struct {
	status       int // zero for the resource itself
	fault        fault
	after        int // bytes of the body before the fault
	latency      time.Duration
	early        bool // it does not wait for the upload
	changes      bool // the resource gets a new version first
	chunked      bool
	retryAfter   string
	cacheControl string
}

type fault string

const (
	none    fault = ""
	hang    fault = "hang"
	drop    fault = "drop"
	reset   fault = "reset"
	cut     fault = "cut"
	stall   fault = "stall"
	late    fault = "late body"
	trickle fault = "trickle"
)

// A caller makes one call.
type caller struct {
	start                   time.Duration
	method                  string
	keyed, userinfo         bool
	replica, resource, user int
	upload                  upload
	uploadSize              int
	maxAttempts             int // an Override, if set
	ending                  ending
	endsAfter               time.Duration
	habit                   habit
	habitAfter              time.Duration
}

// unsafe reports whether processing the request twice would repeat a side effect.
func (c *caller) unsafe() bool {
	return !c.keyed && (c.method == http.MethodPost || c.method == http.MethodPatch)
}

type upload string

const (
	noUpload     upload = ""
	oneShot      upload = "one shot"
	rewindable   upload = "rewindable"
	sharedReader upload = "GetBody rewinds one reader"
)

// An ending is what becomes of a caller's context.
type ending string

const (
	background  ending = "background"
	cancellable ending = "cancellable"
	cancelled   ending = "cancelled"
	deadline    ending = "deadline"
)

// A habit is what a caller does with a response body.
type habit string

const (
	careful         habit = "reads and closes"
	readsLate       habit = "reads late"
	readsSome       habit = "reads a little and closes"
	neverReads      habit = "closes unread"
	closesTwice     habit = "closes twice"
	closesInRead    habit = "closes during a read"
	neverCloses     habit = "reads and never closes"
	cancelsAndWalks habit = "cancels and never closes"
)

func (h habit) closes() bool { return h != neverCloses && h != cancelsAndWalks }

// below draws from 0 to n-1. It takes a remainder because rapid favours small
// numbers, which would leave long chains and the later choices rare.
func below(t *rapid.T, n int) int { return int(rapid.Uint64().Draw(t, "") % uint64(n)) }

// pick draws one of values. Repeat a value to favour it; failures shrink toward the first.
func pick[T any](t *rapid.T, values ...T) T { return values[below(t, len(values))] }

func sometimes(t *rapid.T) bool { return pick(t, false, false, false, true) }

func several[T any](t *rapid.T, most int, draw func(*rapid.T) T) []T {
	return rapid.SliceOfN(rapid.Custom(draw), 1+below(t, most), most).Draw(t, "")
}

// A mood tilts a whole scenario. Were all its parts drawn apart, nearly every call
// would fail early, and few would meet in a cache or resume a download.
type mood struct {
	calm    bool // most answers are good, and most callers patient
	popular bool // most callers read one resource
	core    bool // only the root package's policies, which share one record of the call
}

func drawScenario(t *rapid.T) *scenario {
	m := mood{calm: pick(t, false, true), popular: pick(t, false, true), core: sometimes(t)}
	s := &scenario{
		http2: pick(t, false, true), overClient: sometimes(t), observed: pick(t, true, false, true),
		layers:   several(t, pick(t, 3, 5, 13), m.drawLayer),
		replicas: [2]replica{m.drawReplica(t), m.drawReplica(t)},
		callers:  several(t, 12, m.drawCaller),
	}
	if m.popular && !m.core {
		s.layers = slices.Insert(s.layers, below(t, len(s.layers)+1), pick(t, drawCache, drawCache, drawResume)(t))
	}
	if slices.ContainsFunc(s.layers, func(l layer) bool { return l.endless }) {
		for i := range s.callers {
			if c := &s.callers[i]; c.ending == background || c.ending == cancellable {
				c.ending, c.endsAfter = cancelled, 30*time.Second
			}
		}
	}
	return s
}

func (m mood) drawReplica(t *rapid.T) replica {
	r := replica{answers: several(t, 8, m.drawAnswer)}
	if sometimes(t) {
		r.downAt, r.downTime = pick(t, 0, 5*ms, 150*ms), pick(t, 100*ms, 3*time.Second)
	}
	return r
}

func (m mood) drawAnswer(t *rapid.T) answer {
	a := answer{
		status:  pick(t, 0, 503, 0, 429, 0, 500, 401, 0, 404, 408),
		fault:   pick(t, none, cut, none, stall, none, drop, hang, none, reset, late, trickle),
		after:   pick(t, 10, 0, 3000),
		latency: pick(t, ms, 20*ms, 300*ms, 2*time.Second),
		early:   sometimes(t), changes: sometimes(t), chunked: sometimes(t),
		retryAfter:   pick(t, "", "", "1", "0.05", "3600"),
		cacheControl: pick(t, "", "max-age=60", "max-age=1, stale-while-revalidate=60", "max-age=0, stale-if-error=60", "no-cache"),
	}
	if m.calm && !sometimes(t) {
		a.status, a.fault, a.latency = 0, pick(t, none, none, none, cut, trickle), pick(t, ms, 20*ms)
	}
	return a
}

func (m mood) drawCaller(t *rapid.T) caller {
	c := caller{
		start: pick(t, 0, 0, ms, 25*ms, 400*ms, 1500*ms, 4*time.Second),
		method: pick(t, http.MethodGet, http.MethodPost, http.MethodGet, http.MethodPut, http.MethodGet,
			http.MethodPost, http.MethodPatch, http.MethodHead, http.MethodDelete),
		keyed: sometimes(t), userinfo: sometimes(t),
		replica: pick(t, 0, 0, 1), resource: pick(t, 0, 0, 1, 2, 3), user: pick(t, 0, 0, 1),
		maxAttempts: pick(t, 0, 0, 0, 1, 3),
		ending:      pick(t, background, cancellable, cancelled, deadline),
		endsAfter:   pick(t, time.Second, 0, ms, 20*ms, 130*ms, 5*time.Second),
		habit: pick(t, careful, cancelsAndWalks, careful, closesInRead, careful,
			readsLate, readsSome, neverReads, closesTwice, neverCloses),
		habitAfter: pick(t, 0, 10*ms, 2*time.Second),
	}
	if m.calm && pick(t, false, true) {
		c.ending, c.habit = pick(t, background, cancellable), careful
	}
	if m.popular && !sometimes(t) {
		c.method, c.keyed, c.userinfo, c.replica, c.resource = http.MethodGet, false, false, 0, 0
	}
	if c.method == http.MethodPost || c.method == http.MethodPut || c.method == http.MethodPatch {
		c.upload = pick(t, rewindable, oneShot, sharedReader, noUpload)
		c.uploadSize = pick(t, 100, 100, 10_000, 10_000, 300_000)
	}
	return c
}

func (s *scenario) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "http2:%v overClient:%v observed:%v\n", s.http2, s.overClient, s.observed)
	for i, r := range s.replicas {
		fmt.Fprintf(&b, "replica %d: down at %v for %v\n", i, r.downAt, r.downTime)
		for _, a := range r.answers {
			fmt.Fprintf(&b, "\t%+v\n", a)
		}
	}
	for i, c := range s.callers {
		fmt.Fprintf(&b, "call %d: %+v\n", i, c)
	}
	return b.String()
}
