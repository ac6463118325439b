package keel

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/keel/keel/internal/adaptive"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/later"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/slots"
	"github.com/keel/keel/internal/state"
	"github.com/keel/keel/internal/table"
)

// Bulkhead limits the calls in flight to a host, so that a slow one cannot tie up
// the whole program. A call holds its slot until its response body or its context
// ends. One that finds no room gets an error that matches ErrBulkheadFull.
type Bulkhead struct {
	// Name tells this policy from others in events and across registry updates.
	Name string

	// Limit is the most calls in flight. It is required unless Adaptive is set.
	Limit int

	// Queue is how many more may wait, first come, first served. Zero means none.
	Queue int

	// MaxWait is how long a call may stay in the queue. Zero means as long as its context.
	MaxWait time.Duration

	// Adaptive finds the limit from latency and failures, and applies none while
	// the host is healthy. Limit is then an optional ceiling.
	Adaptive bool

	// Key says which calls share slots. Nil means the origin.
	Key KeyFunc

	compartments state.Cell[compartments]
}

type (
	compartments = table.Table[slots.Compartment]
	compartment  = table.Entry[slots.Compartment]
)

// String returns the effective settings.
func (b *Bulkhead) String() string { return settings.Describe("Bulkhead", b) }

// Wrap implements Policy.
func (b *Bulkhead) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Bulkhead", next)
	check.That(b.Limit != 0 || b.Adaptive, "Limit", "is required unless Adaptive is set")
	check.Count("Limit", b.Limit)
	check.Count("Queue", b.Queue)
	check.Duration("MaxWait", b.MaxWait)
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &bulkheadTransport{
		Layer:        call.Over(next),
		rules:        slots.Rules{Limit: b.Limit, Queue: b.Queue, Adaptive: b.Adaptive},
		maxWait:      cmp.Or(b.MaxWait, call.Forever),
		whyFull:      fmt.Sprintf("no room among %d in flight (Bulkhead.Limit) and %d queued (Bulkhead.Queue)", b.Limit, b.Queue),
		key:          b.Key,
		compartments: &b.compartments,
		events:       NewReporter(next, "bulkhead", b.Name),
	}, nil
}

type bulkheadTransport struct {
	call.Layer
	rules        slots.Rules
	maxWait      time.Duration
	whyFull      string
	key          KeyFunc
	compartments *state.Cell[compartments]
	batch        later.Batch
	events       Reporter
}

func (t *bulkheadTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *bulkheadTransport) Serve(c call.Call) (resp *http.Response, err error) {
	entry := t.compartments.Get().Pin(t.key.of(c.Req))
	slot, waited, err := t.acquire(c, entry)
	if err != nil {
		return nil, err
	}

	lease := &lease{bulkhead: t, entry: entry}
	defer func() {
		if resp == nil { // an error or a panic
			t.learn(c, entry, &slot, nil, err)
			lease.Release(nil)
		}
	}()
	if t.events.hears(c) {
		lease.observed = c.Req
		t.reportLoad(c.Req, SlotTaken, entry, slot.Load)
		t.events.reportWait(c, entry.Name, waited, nil)
	}

	if resp, err = t.Next.Serve(c); err != nil {
		return nil, err
	}
	lease.UntilCallEnds(c.Req.Context(), resp, lease, t.batchFor(slot.Load))
	t.learn(c, entry, &slot, resp, nil)
	return resp, nil
}

// batchFor puts off watching a call's context only while slots are so plentiful
// that nobody would miss an abandoned one for a moment.
func (t *bulkheadTransport) batchFor(load slots.Load) *later.Batch {
	if load.Limit == 0 || load.InFlight <= load.Limit/4 {
		return &t.batch
	}
	return nil
}

// acquire returns a slot, or unpins entry and returns the call's error.
func (t *bulkheadTransport) acquire(c call.Call, entry *compartment) (slots.Slot, time.Duration, error) {
	slot, ok, waiter := entry.Value.Acquire(&t.rules, c.Scope.MayQueue())
	if ok {
		return slot, 0, nil
	}
	if waiter == nil {
		entry.Unpin()
		return slot, 0, t.events.refuse(c, "full", t.fullError(entry, slot.Load))
	}

	began := mono.Now()
	_, ended := c.Wait(waiter.Ready, t.maxWait)
	slot, ok = entry.Value.Claim(waiter)
	waited := mono.Now().Sub(began)
	if ok && ended == nil {
		return slot, waited, nil
	}
	if ok {
		entry.Value.Answered(&slot, adaptive.Ignored)
		entry.Value.Release(&t.rules)
	}
	entry.Unpin()

	var err error
	if full := t.fullError(entry, slot.Load); ended != nil {
		err = t.events.interrupted(c, ended, full)
	} else {
		full.detail = fmt.Sprintf("no slot within %v (Bulkhead.MaxWait)", t.maxWait)
		err = t.events.refuse(c, "max_wait", full)
	}
	t.events.reportWait(c, entry.Name, waited, err)
	return slot, waited, err
}

func (t *bulkheadTransport) fullError(entry *compartment, load slots.Load) *Error {
	detail := t.whyFull
	if load.Limit != t.rules.Limit {
		detail = "the host is at the capacity that was found for it (Bulkhead.Adaptive)"
	}
	return &Error{Policy: "bulkhead", Key: entry.Name, Err: ErrBulkheadFull, detail: detail}
}

// learn tells an adaptive compartment how a call went. Both resp and err are nil after a panic.
func (t *bulkheadTransport) learn(c call.Call, entry *compartment, slot *slots.Slot, resp *http.Response, err error) {
	if !t.rules.Adaptive {
		return
	}
	outcome := adaptive.Ignored
	switch {
	case resp != nil && !transientStatus(resp.StatusCode):
		outcome = adaptive.Answered
	case heldBelow(err):
	case isTimeout(err), err != nil && c.Ended() && !c.Cancelled(), statusOf(resp) == http.StatusGatewayTimeout:
		outcome = adaptive.TimedOut
	case Transient(c.Req, resp, err):
		outcome = adaptive.Rejected
	}
	entry.Value.Answered(slot, outcome)

	if t.events.hears(c) {
		if limit, changed := entry.Value.LimitNews(); changed {
			t.events.reportOutcome(c, resp, nil, Event{Kind: LimitChanged, Key: entry.Name, Limit: limit})
		}
	}
}

func (t *bulkheadTransport) reportLoad(req *http.Request, kind Kind, entry *compartment, load slots.Load) {
	t.events.Report(req, Event{Kind: kind, Level: slog.LevelDebug, Key: entry.Name, InFlight: load.InFlight, Limit: load.Limit})
}

// A lease is a slot that a call holds.
type lease struct {
	call.Lease
	bulkhead *bulkheadTransport
	entry    *compartment
	observed *http.Request // nil if nobody listens
}

// Release implements call.Releaser.
func (l *lease) Release(error) {
	load := l.entry.Value.Release(&l.bulkhead.rules)
	l.entry.Unpin()
	if l.observed != nil {
		l.bulkhead.reportLoad(l.observed, SlotFreed, l.entry, load)
	}
}

func (t *bulkheadTransport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*bulkheadTransport); ok {
		t.compartments.Inherit(old.compartments)
		for _, entry := range t.compartments.Get().Entries() {
			entry.Value.Apply(&t.rules)
		}
	}
}

func (t *bulkheadTransport) status() []KeyStatus {
	return statusRows(&t.events, t.compartments.Peek(), func(entry *compartment, row *KeyStatus) {
		load := SlotStatus(entry.Value.Load(&t.rules))
		row.Slots = &load
	})
}
