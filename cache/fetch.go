package cache

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/replay"
)

const (
	// Followers wait this long for a flight's headers, and then start another.
	headerPatience = 10 * time.Second
	// They wait this long for its body, and then fetch for themselves: it may never
	// end. A body that is finite gets as long again after each read, up to
	// headerPatience in all.
	bodyPatience = 750 * time.Millisecond
	// refreshTimeout bounds a background refresh, which has no caller to do so.
	refreshTimeout = time.Minute
)

var errAborted = errors.New("keel: cache: a layer below panicked or ended its goroutine")

// A fetch is the work of a flight. It runs on a goroutine of its own, so that the
// caller who leads it can leave.
type fetch struct {
	*transport
	memory  *memory
	flight  *flight
	seen    sighting
	asked   *http.Request // a copy of the leader's request, which nothing below sees
	plain   bool          // it has no condition or range, so ours may be added
	covered bool          // a stale entry can stand in, so an open circuit need not hold the call

	results    chan result
	leaderGone chan struct{}
	delivered  bool
	patience   *time.Timer
	body       *recording // nil unless the response is being stored
}

// A result is what a fetch hands its leader.
type result struct {
	resp      *http.Response
	err       error
	confirmed *entry // resp is a 304 to our validators, and this is the answer
	panicked  any
}

func (t *transport) newFetch(req *http.Request, plain bool, seen sighting, f *flight) *fetch {
	asked := req.Clone(f)
	asked.Cancel = nil //nolint:staticcheck // http.Client.Timeout sets it, and it would end the flight
	if plain {
		makePlain(asked)
	}
	return &fetch{
		transport: t, memory: t.state.Get(), flight: f, seen: seen, asked: asked, plain: plain,
		results: make(chan result), leaderGone: make(chan struct{}),
	}
}

// A seat keeps the leader aboard until its body or its call ends.
type seat struct {
	call.Lease
	flight *flight
	call   call.Call
}

func (s *seat) Release(error) { s.flight.leave(s.call) }

// lead starts the fetch, and waits for its result for as long as req's call lasts.
func (x *fetch) lead(req *http.Request) (res result) {
	c := call.Call{Req: req}
	go x.run()
	select {
	case res = <-x.results:
	case <-req.Context().Done():
		return x.quit(c)
	case <-req.Cancel: //nolint:staticcheck // http.Client.Timeout still uses it
		return x.quit(c)
	}
	if res.resp == nil {
		x.flight.leave(c)
		res.repanic()
		return res
	}
	if x.body != nil {
		x.body.call = c
	}
	s := &seat{flight: x.flight, call: c}
	s.UntilCallEnds(req.Context(), res.resp, s, nil)
	return res
}

// quit takes a leader whose call has ended off the flight.
func (x *fetch) quit(c call.Call) result {
	if !x.flight.leave(c) {
		close(x.leaderGone)
		return result{err: c.Err()}
	}
	// The fetch ends with this call, and the layers below may have more to say.
	res := <-x.results
	res.repanic()
	if res.resp != nil {
		_ = res.resp.Body.Close()
	}
	if !errors.Is(res.err, context.Cause(x.flight)) {
		res.err = c.Err()
	}
	return result{err: res.err}
}

// repanic lets a panic below surface where it would have without the cache.
func (r result) repanic() {
	if r.panicked != nil {
		panic(r.panicked)
	}
}

func (x *fetch) run() {
	defer x.memory.retire(x.flight)
	x.patience = time.AfterFunc(headerPatience, func() { x.release(outcome{}) })
	returned := false
	defer func() {
		x.patience.Stop()
		if !returned {
			x.abort(recover())
		}
	}()
	x.exchange()
	returned = true
}

// abort ends a fetch that panicked. With no caller left to take the panic it
// becomes an event, as it must not end the process.
func (x *fetch) abort(panicked any) {
	x.release(outcome{alone: true})
	var taken bool
	if x.delivered {
		taken = x.body != nil && x.body.abort(panicked)
	} else {
		taken = x.deliver(result{err: errAborted, panicked: panicked})
	}
	if !taken {
		x.warn(x.asked, RefreshFailed, "panic", 0, errAborted)
	}
}

func (x *fetch) release(o outcome) { x.memory.release(x.flight, o) }

// deliver hands res to the leader, and reports whether it was still there.
func (x *fetch) deliver(res result) bool {
	x.delivered = true
	select {
	case x.results <- res:
		return true
	case <-x.leaderGone:
		if x.body != nil {
			x.body.abandon()
		} else {
			replay.Discard(res.resp)
		}
		return false
	}
}
