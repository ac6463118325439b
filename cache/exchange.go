package cache

import (
	"context"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/replay"
)

// exchange sends the request, and deals with what comes back.
func (x *fetch) exchange() {
	old := x.seen.entry
	validating := x.plain && old != nil && old.hasValidator()
	requested := time.Now()
	resp, err := x.send(validating)
	if err == nil && resp.StatusCode == http.StatusNotModified && old != nil {
		if old.confirmedBy(resp.Header, validating) {
			x.freshen(resp, old.updated(resp.Header, requested, time.Now()), validating)
			return
		}
		if validating { // the server has some other version, and the caller expects a body
			replay.Discard(resp)
			requested = time.Now()
			resp, err = x.send(false)
		}
	}
	if err != nil || failed(x.asked, resp, nil) {
		x.fail(resp, err, requested)
		return
	}
	x.receive(resp, requested)
}

func (x *fetch) send(validating bool) (*http.Response, error) {
	var ctx context.Context = x.flight
	if x.covered {
		ctx = call.Edit(ctx, func(s *call.Scope) { s.NoHold = true })
	}
	req := x.asked.Clone(ctx)
	if validating {
		if req.Header == nil {
			req.Header = http.Header{}
		}
		x.seen.entry.addValidators(req.Header)
	}
	return x.Send(req)
}

// fail passes on an error or a transient status. Followers do not get it, since it
// may be the leader's alone, unless the server gave it a lifetime. Even then it
// never displaces a good entry.
func (x *fetch) fail(resp *http.Response, err error, requested time.Time) {
	if old := x.seen.entry; resp != nil && (old == nil || !old.successful()) {
		if e, skip := x.admit(resp, requested); skip == "" && x.policy.shareable(e) {
			x.record(resp, e)
			return
		}
	}
	x.release(outcome{alone: true, failed: failed(x.asked, resp, err), status: statusOf(resp)})
	if !x.deliver(result{resp: resp, err: err}) {
		x.warn(x.asked, RefreshFailed, "failed", statusOf(resp), err)
	}
}

// receive stores a response if it may, and hands it on.
func (x *fetch) receive(resp *http.Response, requested time.Time) {
	e, skip := x.admit(resp, requested)
	if skip == "" {
		x.record(resp, e)
		return
	}
	x.decline(resp, skip)
	x.deliver(result{resp: resp})
}

// freshen stores e, which the 304 in resp has confirmed.
func (x *fetch) freshen(resp *http.Response, e *entry, ownValidators bool) {
	replay.Discard(resp)
	resp.Body = http.NoBody
	if skip := x.judge(resp, e); skip == "" {
		x.store(e)
	} else {
		x.forgo(e.status, skip, skip != credentialsBelow && skip != skipIndirect)
	}
	if !ownValidators {
		e = nil // the caller asked, and gets the 304
	}
	x.deliver(result{resp: resp, confirmed: e})
}

// decline gives up on storing resp.
func (x *fetch) decline(resp *http.Response, reason string) {
	outdates := whole(resp.StatusCode) && x.asked.Method != http.MethodHead &&
		reason != credentialsBelow && reason != skipIncomplete && !standIn(resp)
	x.forgo(resp.StatusCode, reason, outdates)
}

// forgo sends the followers off. If the server's answer outdates the old entry,
// that must not come back as the last good one.
func (x *fetch) forgo(status int, reason string, outdates bool) {
	if outdates && x.seen.entry != nil && x.memory.replace(x.seen, nil, x.policy.MaxBytes) {
		x.save(nil)
	}
	x.release(outcome{alone: true, failed: reason == skipIncomplete})
	x.note(x.asked, NotStored, reason, status)
}

// store keeps e, which is complete, and gives it to the followers.
func (x *fetch) store(e *entry) {
	// The Store comes first: a lookup that misses there drops the local copy.
	if x.memory.wants(x.flight, e) {
		x.save(e)
	}
	if !x.memory.land(x.flight, e, x.policy.MaxBytes) {
		x.release(outcome{})
		x.note(x.asked, NotStored, skipSuperseded, e.status)
		return
	}
	if x.policy.shareable(e) {
		x.release(outcome{entry: e})
	} else {
		x.release(outcome{alone: true})
	}
	x.note(x.asked, Stored, "", e.status)
}
