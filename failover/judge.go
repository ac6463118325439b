package failover

import (
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
)

// fairChance is the least time in which an endpoint can be expected to answer.
const fairChance = time.Millisecond

// judge records what an outcome says of its endpoint's health, and reports
// whether the call should look elsewhere.
func (t *transport) judge(c call.Call, o outcome, took time.Duration) (failed bool) {
	switch {
	case o.refused:
		// The circuit knows best when to try again. A full bulkhead or an empty
		// bucket says nothing about the endpoint.
		if refusal, ok := errors.AsType[*keel.Error](o.err); ok && errors.Is(o.err, keel.ErrCircuitOpen) {
			d := min(refusal.RetryAfter, t.policy.AvoidFor)
			t.avoid(c.Req, o, d, d)
		}
		return true
	case c.Ended():
		// An endpoint that hangs must not use up the next call's time as well.
		if o.err != nil && !c.Cancelled() && took >= fairChance {
			t.blame(c.Req, o, took)
		}
	case t.policy.When(c.Req, o.resp, o.err):
		t.blame(c.Req, o, took)
		return true
	case o.resp != nil:
		if t.health.Get().restore(o.at) {
			t.report(c.Req, o.at, o, keel.Event{Kind: EndpointUp, Level: slog.LevelInfo})
		}
		watch := &bodyWatch{transport: t, call: c, at: o.at}
		watch.UntilBodyEnds(o.resp, watch)
	}
	return false
}

func (t *transport) blame(req *http.Request, o outcome, took time.Duration) {
	d := max(t.policy.AvoidFor, min(slowFactor*took, slowLimit))
	t.avoid(req, o, d, mono.Seconds(riskyFactor*d.Seconds()))
}

func (t *transport) avoid(req *http.Request, o outcome, d, dRisky time.Duration) {
	if t.health.Get().avoid(o.at, d, dRisky) {
		t.report(req, o.at, o, keel.Event{Kind: EndpointDown, Level: slog.LevelWarn, Reason: o.reason(), Duration: d})
	}
}

// A bodyWatch blames an endpoint for a body that is cut or stalls.
type bodyWatch struct {
	call.Hold
	transport *transport
	call      call.Call
	at        *endpoint
}

func (w *bodyWatch) Release(readErr error) {
	if readErr != nil && !w.call.Ended() && w.transport.policy.When(w.call.Req, nil, readErr) {
		w.transport.blame(w.call.Req, outcome{at: w.at, err: readErr}, 0)
	}
}

// report sends e about an endpoint, with the status or error of o.
func (t *transport) report(req *http.Request, about *endpoint, o outcome, e keel.Event) {
	e.Key, e.Err = about.eventKey, o.err
	if o.resp != nil {
		e.Status = o.resp.StatusCode
	}
	t.events.Report(req, e)
}

func (o outcome) reason() string {
	switch {
	case o.resp != nil:
		return "status"
	case o.refused:
		return "refused"
	}
	return "error"
}
