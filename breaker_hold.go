package keel

import (
	"cmp"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/circuit"
	"github.com/keel/keel/internal/mono"
)

// admit returns a ticket for a circuit that is not closed, holding the call for one
// while Hold allows.
func (t *breakerTransport) admit(c call.Call, entry *circuit.Entry) (ticket circuit.Ticket, err error) {
	var waited time.Duration
	for err == nil {
		var refusal circuit.Refusal
		var admitted bool
		if ticket, admitted = entry.Value.Admit(&t.rules, &refusal); admitted {
			break
		}
		t.announce(c.Req, entry)
		if !worthHolding(c, &refusal) {
			err = t.events.refuse(c, State(refusal.State).String(), openError(entry, &refusal))
			break
		}
		began := mono.Now()
		if _, ended := c.Wait(refusal.Changed, min(refusal.RetryAfter, refusal.Hold)); ended != nil {
			err = t.events.interrupted(c, ended, openError(entry, &refusal))
		}
		waited += mono.Now().Sub(began)
	}
	t.events.reportWait(c, entry.Name, waited, err)
	return ticket, err
}

// worthHolding is false for a call whose deadline comes before the next probe: a
// refusal now leaves its caller time to fall back.
func worthHolding(c call.Call, refusal *circuit.Refusal) bool {
	return refusal.Hold > 0 && !c.Scope.NoHold && c.Scope.MayQueue() &&
		(refusal.State == circuit.HalfOpen || min(refusal.RetryAfter, refusal.Hold) < c.Left())
}

func openError(entry *circuit.Entry, refusal *circuit.Refusal) *Error {
	return &Error{
		Policy: "breaker", Key: entry.Name, Err: ErrCircuitOpen, RetryAfter: refusal.RetryAfter,
		detail: cmp.Or(refusal.Cause, "isolated until Breaker.Reset"),
	}
}

// holderIn returns the outermost Breaker with a Hold among transport's layers, or nil.
func holderIn(transport http.RoundTripper) *breakerTransport {
	for layer := range call.Layers(transport) {
		if breaker, ok := layer.(*breakerTransport); ok && breaker.rules.Hold > 0 {
			return breaker
		}
	}
	return nil
}

// holding reports whether req's circuit is making calls wait for it to close.
func (t *breakerTransport) holding(req *http.Request) bool {
	entry := t.circuits.Get().Find(t.settings.Key.of(req))
	return entry != nil && entry.Value.Holding(&t.rules)
}
