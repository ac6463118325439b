package keel

import (
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/circuit"
	"github.com/keel/keel/internal/mono"
)

// A passage is one call through a circuit.
type passage struct {
	call.Hold
	breaker *breakerTransport
	call    call.Call
	entry   *circuit.Entry
	ticket  circuit.Ticket
	began   mono.Instant // zero unless the time matters
}

// judge returns what an outcome says about the server, and a failure in words.
func (p *passage) judge(resp *http.Response, err error) (circuit.Outcome, string) {
	if err != nil {
		return p.judgeError(err, Transient(nil, nil, err))
	}
	s, throttled := p.breaker.settings, resp.StatusCode == http.StatusTooManyRequests
	switch {
	case s.When.askOrTransient(p.call, resp, nil) && (s.When != nil || !throttled):
		return circuit.Failure, wordsFor(resp, nil)
	case throttled || s.When != nil && p.call.Cancelled():
		return circuit.Neutral, ""
	case s.SlowCall > 0 && mono.Now().Sub(p.began) > s.SlowCall:
		return circuit.Failure, "a slow answer (Breaker.SlowCall)"
	}
	return circuit.Success, ""
}

// fairChance is how long a server must have had before a caller's deadline counts
// against it. Otherwise one impatient caller could open the circuit for all.
const fairChance = time.Second

func (p *passage) judgeError(err error, failed bool) (circuit.Outcome, string) {
	if p.call.Ended() {
		if p.call.Cancelled() || mono.Now().Sub(p.began) < fairChance || heldBelow(err) {
			return circuit.Neutral, ""
		}
		failed = true
	}
	if when := p.breaker.settings.When; when != nil {
		failed = when.ask(p.call, nil, err)
	}
	if !failed {
		return circuit.Neutral, ""
	}
	return circuit.Failure, wordsFor(nil, err)
}

// heldBelow reports whether a call ended in another policy's queue, unseen by the server.
func heldBelow(err error) bool {
	e := ownError(err)
	return e != nil && IsRefusal(e.last) || IsRefusal(err)
}

// Release implements call.Releaser: the body has ended.
func (p *passage) Release(readErr error) {
	if readErr == nil {
		p.record(circuit.Success, "")
	} else {
		p.record(p.judgeError(readErr, true))
	}
}

func (p *passage) record(outcome circuit.Outcome, what string) {
	p.entry.Value.Record(&p.breaker.rules, p.ticket, outcome, what)
	p.breaker.announce(p.call.Req, p.entry)
}
