package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keel/keel"
)

// A record is what has happened in a scene. Its times are the scene's own,
// whatever the speed of the clock, and count from its start.
type record struct {
	elapsed time.Duration
	spans   []span
	changes []change
	cues    []cue
	remarks []string
}

// A span is a call or a request, or an event that took no time.
type span struct {
	lane     lane
	from, to time.Duration
	mark     mark   // waiting until it ends
	body     string // of a call's answer
}

// A change is a circuit's move to a state.
type change struct {
	at time.Duration
	to keel.State
}

// A cue is something that the scene itself did, such as breaking a server.
type cue struct {
	at   time.Duration
	text string
}

// A lane is one line of the timeline.
type lane struct {
	row  row
	host string // for calls and requests
}

// A row is a kind of lane. They are drawn in this order.
type row int

const (
	calls row = iota
	requests
	faults
	retries
	hedges
)

// noun returns what the row holds, in the form for n of them.
func (r row) noun(n int) string {
	if n == 1 {
		return [...]string{"call", "request", "fault", "retry", "hedge"}[r]
	}
	return [...]string{"calls", "requests", "faults", "retries", "hedges"}[r]
}

// lanes returns the lanes that hold anything, by row and then by first use.
func (r record) lanes() []lane {
	var lanes []lane
	for _, s := range r.spans {
		if !slices.Contains(lanes, s.lane) {
			lanes = append(lanes, s.lane)
		}
	}
	slices.SortStableFunc(lanes, func(a, b lane) int { return cmp.Compare(a.row, b.row) })
	return lanes
}

// in returns the spans of a lane, in the order in which they began.
func (r record) in(l lane) []span {
	return slices.DeleteFunc(slices.Clone(r.spans), func(s span) bool { return s.lane != l })
}

// sharesRow reports whether l needs its host's name to tell it from another lane.
func (r record) sharesRow(l lane) bool {
	return slices.ContainsFunc(r.spans, func(s span) bool { return s.lane.row == l.row && s.lane != l })
}

// A recorder writes a record, and is safe for concurrent use.
type recorder struct {
	clock clock

	mu     sync.Mutex
	began  time.Time
	record record
}

func (r *recorder) start() { r.edit(func(time.Duration) { r.began = time.Now() }) }

// edit runs f under the lock, and tells it the time.
func (r *recorder) edit(f func(now time.Duration)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var now time.Duration
	if !r.began.IsZero() {
		now = r.clock.inScene(time.Since(r.began))
	}
	f(now)
}

func (r *recorder) now() (t time.Duration) {
	r.edit(func(now time.Duration) { t = now })
	return t
}

// begin opens a span. end closes it, and returns its length.
func (r *recorder) begin(l lane) (end func(m mark, body string) time.Duration) {
	var i int
	r.edit(func(now time.Duration) {
		i = len(r.record.spans)
		r.record.spans = append(r.record.spans, span{lane: l, from: now, mark: waiting})
	})
	return func(m mark, body string) (took time.Duration) {
		r.edit(func(now time.Duration) {
			s := &r.record.spans[i]
			s.to, s.mark, s.body = now, m, body
			took, r.record.elapsed = now-s.from, now
		})
		return took
	}
}

func (r *recorder) note(l lane, m mark) { r.begin(l)(m, "") }

func (r *recorder) circuitChanged(to keel.State) {
	r.edit(func(now time.Duration) { r.record.changes = append(r.record.changes, change{now, to}) })
}

// cue labels this moment on the time axis.
func (r *recorder) cue(text string) {
	r.edit(func(now time.Duration) { r.record.cues = append(r.record.cues, cue{now, text}) })
}

// remark adds a line to the scene's counts.
func (r *recorder) remark(format string, args ...any) {
	r.edit(func(time.Duration) { r.record.remarks = append(r.record.remarks, fmt.Sprintf(format, args...)) })
}

// snapshot returns the record so far.
func (r *recorder) snapshot() (copied record) {
	r.edit(func(now time.Duration) {
		copied = r.record
		copied.spans = slices.Clone(copied.spans) // the other lists are only appended to
		for i, s := range copied.spans {
			if s.mark == waiting {
				copied.spans[i].to, copied.elapsed = now, now
			}
		}
	})
	return copied
}
