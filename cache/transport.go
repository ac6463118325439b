package cache

import (
	"context"
	"net/http"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/state"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// maxWaits is how many flights one call may wait for. The second is for a caller
// whose variant the first did not fetch.
const maxWaits = 2

type transport struct {
	call.Layer
	policy    *Policy // frozen, with defaults filled in
	state     *state.Cell[memory]
	events    keel.Reporter
	partition digest

	// personal holds the origins for which a layer below adds credentials. There,
	// requests that look alike may be different users', so nothing is cached.
	personal *set[origin]
}

var _ state.Heir = (*transport)(nil)

// Inherit implements state.Heir.
func (t *transport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*transport); ok {
		t.state.Inherit(old.state)
		t.state.Get().resize(t.policy.MaxBytes)
	}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return t.Send(req) // for the base to refuse
	}
	switch req.Method {
	case "", http.MethodGet, http.MethodHead:
	case http.MethodOptions, http.MethodTrace, http.MethodConnect, "QUERY", "PROPFIND", "REPORT", "SEARCH":
		return t.Send(req)
	default:
		return t.write(req)
	}
	r := readRequest(req)
	if r.forOrigin {
		return t.bypass(&r, missRequest)
	}
	if c := (call.Call{Req: req}); c.Ended() {
		upload.Close(req)
		return nil, c.Err()
	}
	return t.read(&r)
}

// read answers r from an entry, from another caller's fetch, or from its own.
func (t *transport) read(r *request) (*http.Response, error) {
	for waits := 0; ; waits++ {
		if t.personal.Contains(table.Origin(r.URL)) {
			return t.bypass(r, credentialsBelow)
		}
		seen := t.lookup(r.Request)
		if e := seen.entry; e != nil && e.fits(r) {
			now := time.Now()
			if how, refresh, ok := t.policy.reuse(e, r, now); ok {
				if refresh {
					t.refresh(r.Request, seen)
				}
				return t.hit(r, e, how, now, 0, nil), nil
			}
		}
		if r.onlyIfCached {
			return t.bypass(r, t.whyMissed(seen))
		}

		as := solo
		// A hedge from above must not wait for the very request that it races.
		if waits < maxWaits && r.mayShare() && call.ScopeOf(r.Context()).MayQueue() {
			as = sharing
		}
		f, leads := t.state.Get().board(r.Context(), seen, as)
		if leads {
			return t.lead(r, seen, f)
		}
		if f == nil {
			continue
		}

		o, err := f.await(call.Call{Req: r.Request})
		switch now := time.Now(); {
		case err != nil:
			return nil, err
		case o.entry != nil && o.entry.suits(r.Request) && r.accepts(o.entry.age(now), t.policy.freshFor(o.entry, now)):
			return t.hit(r, o.entry, useShared(), now, 0, nil), nil
		case o.failed && t.policy.coversFailure(seen.entry, r, now):
			return t.hit(r, seen.entry, useOnError(), now, o.status, nil), nil
		case o.alone:
			waits = maxWaits
		}
	}
}

// lookup finds the entry that suits req, fresh or not, or the key for one.
func (t *transport) lookup(req *http.Request) sighting {
	seen := t.load(req, t.firstKey(req), false)
	if seen.entry == nil {
		return seen
	}
	if selection := selectionOf(req.Header, seen.entry.vary); selection != seen.entry.selection {
		seen = t.load(req, seen.key.narrowed(selection), seen.offline)
		if seen.entry != nil && !seen.entry.suits(req) {
			seen.entry = nil
		}
	}
	return seen
}

// lead fetches for r, and for whoever else boards f.
func (t *transport) lead(r *request, seen sighting, f *flight) (*http.Response, error) {
	x := t.newFetch(r.Request, r.plain(), seen, f)
	x.covered = t.policy.coversFailure(seen.entry, r, time.Now())
	res := x.lead(r.Request)
	now := time.Now()
	switch {
	case res.confirmed != nil:
		resp := t.hit(r, res.confirmed, useRevalidated(), now, 0, nil)
		resp.Request = res.resp.Request
		for _, name := range [...]string{"Set-Cookie", "Set-Cookie2"} { // these were sent to this very caller
			if cookies, ok := res.resp.Header[name]; ok {
				resp.Header[name] = cookies
			}
		}
		return resp, nil
	case failed(r.Request, res.resp, res.err) && t.policy.coversFailure(seen.entry, r, now):
		replay.Discard(res.resp)
		return t.hit(r, seen.entry, useOnError(), now, statusOf(res.resp), res.err), nil
	}
	t.note(r.Request, Miss, t.whyMissed(seen), statusOf(res.resp))
	return res.resp, res.err
}

// refresh fetches a stale entry anew in the background, unless that is under way.
func (t *transport) refresh(req *http.Request, seen sighting) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), refreshTimeout)
	f, leads := t.state.Get().board(ctx, seen, refreshing)
	if !leads {
		cancel()
		return
	}
	x := t.newFetch(req, true, seen, f)
	context.AfterFunc(ctx, func() { f.leave(call.Call{Req: x.asked.WithContext(ctx)}) })
	close(x.leaderGone)
	go func() {
		defer cancel()
		x.run()
	}()
}

// hit answers r from e. status and err are the failure that e stands in for, if any.
func (t *transport) hit(r *request, e *entry, how use, now time.Time, status int, err error) *http.Response {
	age := e.age(now)
	if t.events.Listening(r.Context()) {
		t.events.Report(r.Request, keel.Event{
			Kind: Hit, Reason: how.reason, Level: how.level, Duration: age, Status: status, Err: err,
		})
	}
	return e.answer(r, how, age)
}

// bypass answers r without the cache.
func (t *transport) bypass(r *request, reason string) (*http.Response, error) {
	t.note(r.Request, Miss, reason, 0)
	if r.onlyIfCached {
		upload.Close(r.Request)
		header := http.Header{"Cache-Status": {"keel; detail=only-if-cached"}}
		return replay.Respond(r.Request, http.StatusGatewayTimeout, header, nil), nil
	}
	return t.Send(r.Request)
}

// write passes on a request that may change its resource, and then drops the
// entries that it may have outdated (RFC 9111, 4.4).
func (t *transport) write(req *http.Request) (*http.Response, error) {
	resp, err := t.Send(req)
	if err != nil || resp.StatusCode >= http.StatusBadRequest {
		return resp, err
	}
	resources := []digest{resourceOf(req.URL)}
	for _, name := range [...]string{"Location", "Content-Location"} {
		if reference := resp.Header.Get(name); reference != "" {
			if u, err := req.URL.Parse(reference); err == nil && table.Origin(u) == table.Origin(req.URL) {
				resources = append(resources, resourceOf(u))
			}
		}
	}
	// The write has happened, so a caller who leaves now must not stop this.
	if err := t.state.Get().invalidate(context.WithoutCancel(req.Context()), t.policy.Store, resources); err != nil {
		t.warn(req, StoreFailed, "drop", 0, err)
	}
	t.note(req, Invalidated, "write", resp.StatusCode)
	return resp, nil
}

func (t *transport) whyMissed(seen sighting) string {
	switch {
	case seen.entry == nil:
		return missAbsent
	case t.policy.freshFor(seen.entry, time.Now()) > 0:
		return missRequest
	}
	return missStale
}

// failed reports whether an outcome is one that a stale entry may stand in for. Any
// error is, while the call lasts: an unknown host is no use to retry, but is an outage.
func failed(req *http.Request, resp *http.Response, err error) bool {
	if err != nil {
		return !call.Call{Req: req}.Ended()
	}
	return keel.Transient(req, resp, nil)
}

func statusOf(resp *http.Response) int {
	if resp == nil {
		return 0
	}
	return resp.StatusCode
}
