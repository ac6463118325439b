package failover

import (
	"log/slog"
	"math/bits"
	"net/http"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/replay"
)

// A trip is one call's way through the endpoints.
type trip struct {
	*transport
	call       call.Call
	named      *endpoint // the one in the caller's URL
	idempotent bool
	tried      set
	reached    bool // whether any attempt got past the policies below
}

// An outcome is how an attempt ended.
type outcome struct {
	at      *endpoint
	resp    *http.Response
	err     error
	attempt replay.Attempt
	failed  bool // another endpoint may do better
	refused bool // by a policy below
	unspent bool // a body that cannot be rewound is still whole and open
}

func (t *transport) begin(req *http.Request, named *endpoint) trip {
	idempotent := replay.Idempotent(req) || t.policy.Idempotent != nil && t.policy.Idempotent(req)
	return trip{transport: t, call: call.Begin(req), named: named, idempotent: idempotent}
}

// run tries endpoints in turn, and returns the outcome that the caller gets.
func (t *trip) run() outcome {
	req := *t.call.Req
	var last, best outcome
	for {
		last = t.try(&req, last)
		if !last.failed {
			return last
		}
		if !last.unspent && !last.attempt.Repeatable(last.resp, last.refused) {
			// Not best: an earlier 429 would tell a Retry that nothing was processed.
			t.decline(last, "not_idempotent")
			return last
		}
		if last.weight() >= best.weight() {
			best = last
		}
		if reason := t.prepare(&req, last); reason != "" {
			t.decline(last, reason)
			return best
		}
	}
}

// weight ranks failures by how much they tell the caller.
func (o outcome) weight() int {
	switch {
	case o.resp != nil:
		return 2
	case o.err != nil && !o.refused:
		return 1
	}
	return 0
}

// prepare makes req ready to be sent again, or says why it cannot be.
func (t *trip) prepare(req *http.Request, last outcome) (obstacle string) {
	switch {
	case last.unspent:
		return ""
	case t.untried() == 0:
		return "exhausted"
	case !replay.Rewindable(req):
		return "one_shot_body"
	}
	if last.resp != nil {
		replay.Keep(last.resp, replay.DrainTime)
	}
	if last.attempt.Rewind(req) != nil {
		return "rewind_failed"
	}
	return ""
}

func (t *trip) untried() int { return len(t.endpoints) - bits.OnesCount64(uint64(t.tried)) }

// try sends req to the next endpoint. previous is zero for the first.
func (t *trip) try(req *http.Request, previous outcome) outcome {
	at, probe := t.next()
	if probe {
		defer t.health.Get().endProbe(at)
	}
	t.tried = t.tried.with(at)
	if previous.failed {
		t.report(t.call.Req, at, previous, keel.Event{Kind: Switched, Level: slog.LevelInfo, Reason: previous.reason()})
	}

	began := mono.Now()
	o := t.send(req, at)
	t.reached = t.reached || !o.refused
	call.Guard(o.resp, func() { o.failed = t.judge(t.call, o, mono.Now().Sub(began)) })
	return o
}

func (t *trip) next() (at *endpoint, probe bool) {
	if t.tried == 0 {
		if referred(t.call.Req) {
			return t.named, false
		}
		if racer := t.call.Scope.Racer; racer > 0 {
			return t.health.Get().forHedge(t.endpoints, racer), false
		}
	}
	return t.health.Get().first(t.endpoints, t.tried, !t.idempotent || !replay.Rewindable(t.call.Req))
}

func (t *trip) send(req *http.Request, at *endpoint) (o outcome) {
	ctx := req.Context()
	// An open circuit may hold the call only if there is nothing else to do or return.
	if t.untried() > 0 || t.reached {
		ctx = call.Edit(ctx, func(s *call.Scope) { s.NoHold = true })
	}
	out := req.WithContext(ctx)
	at.address(out, t.named)

	if !replay.Rewindable(req) && t.untried() > 0 {
		lent := &loan{src: req.Body}
		out.Body = lent
		defer func() { o.unspent = lent.settle(o.refused) }()
	}
	out, o.attempt = replay.Start(out, t.idempotent)
	o.resp, o.err = t.Send(out)
	o.at, o.refused = at, o.err != nil && keel.IsRefusal(o.err)
	return o
}

func (t *trip) decline(last outcome, reason string) {
	t.report(t.call.Req, last.at, last, keel.Event{Kind: Declined, Level: slog.LevelWarn, Reason: reason})
}
