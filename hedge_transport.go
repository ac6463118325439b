package keel

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/latency"
	"github.com/keel/keel/internal/later"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// Hedge cuts the tail of latency. When a read is late, it sends the request again
// and takes the first good answer. A failure never beats a success that is still
// to come. Writes and upgrades are never raced.
type Hedge struct {
	// Name tells this policy from others in events and across registry updates.
	Name string

	// Delay is how long to wait before each hedge. Zero means that it is learned
	// from the origin's recent latency, which takes 10 calls.
	Delay time.Duration

	// MaxAttempts counts the original request. Zero means 3, and the most is 100.
	// Under a Retry, all the call's attempts share these hedges.
	MaxAttempts int

	// When says which responses do not win. Nil means Transient. No error wins.
	When Predicate

	// Idempotent names reads beyond GET, HEAD and OPTIONS, such as a search by POST.
	// A body must have GetBody and be at most 256 KiB.
	Idempotent func(*http.Request) bool

	// Budget limits hedges for each origin, to a balance of 20. Every hedge is
	// charged. Zero means {Ratio: 0.1}.
	Budget Budget

	accounts  state.Cell[accounts]
	latencies state.Cell[table.Table[latency.Tracker]]
}

func (h *Hedge) effective() *Hedge {
	e := settings.Copy(&Hedge{MaxAttempts: 3}, h)
	e.Budget = h.Budget.or(Budget{Ratio: 0.1})
	return e
}

// String returns the effective settings.
func (h *Hedge) String() string { return settings.Describe("Hedge", h.effective()) }

// Wrap implements Policy.
func (h *Hedge) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("Hedge", next)
	check.Duration("Delay", h.Delay)
	check.That(h.MaxAttempts >= 0 && h.MaxAttempts <= 100, "MaxAttempts", fmt.Sprintf("is %d, but must be from 1 to 100", h.MaxAttempts))
	h.Budget.check(check)
	if err := check.Err(); err != nil {
		return nil, err
	}
	e := h.effective()
	return &hedgeTransport{
		Layer:     call.Over(next),
		purse:     newPurse(&h.accounts, e.Budget, 20),
		settings:  e,
		latencies: &h.latencies,
		events:    NewReporter(next, "hedge", h.Name),
	}, nil
}

type hedgeTransport struct {
	call.Layer
	purse
	settings  *Hedge
	latencies *state.Cell[table.Table[latency.Tracker]]
	batch     later.Batch
	events    Reporter
}

func (t *hedgeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Serve(call.Begin(req))
}

func (t *hedgeTransport) Serve(c call.Call) (*http.Response, error) {
	hedges := t.hedgesFor(c)
	if hedges <= 0 {
		return t.Next.Serve(c)
	}
	if c.Pending() { // the racers share one deadline
		return call.Watch(c, nil, t)
	}

	req, small, err := inMemory(c.Req)
	if err != nil {
		return nil, err
	}
	if c.Req = req; !small {
		return t.Next.Serve(c)
	}

	t.earn(c.Req)
	r := &race{hedgeTransport: t, call: c, origin: table.Origin(c.Req.URL), hedges: hedges, delay: t.settings.Delay}
	if r.delay == 0 {
		r.tracker = &t.latencies.Get().Get(r.origin).Value
		r.delay = r.tracker.Late()
	}
	return r.run()
}

// hedgesFor returns how many hedges a call may have.
func (t *hedgeTransport) hedgesFor(c call.Call) int {
	reads := replay.Reads(c.Req) || t.settings.Idempotent != nil && t.settings.Idempotent(c.HookRequest())
	if !reads || !replay.Rewindable(c.Req) || replay.Upgrades(c.Req) || c.Scope.Retried != nil { // the last: it is in a race already
		return 0
	}
	attempts := t.settings.MaxAttempts
	if override := c.Scope.Override.MaxAttempts; override > 0 {
		attempts = min(attempts, override)
	}
	return attempts - 1 - c.Scope.Hedges
}

// largestHedgedBody bounds the copy that inMemory makes.
const largestHedgedBody = 256 << 10

// inMemory returns req with a GetBody whose readers are independent. The caller's
// own may rewind one shared reader, which parallel attempts would tear. A body
// that is not small is left to stream.
func inMemory(req *http.Request) (_ *http.Request, small bool, _ error) {
	if !upload.Present(req) || req.ContentLength > largestHedgedBody {
		return req, !upload.Present(req), nil
	}
	data, err := io.ReadAll(io.LimitReader(req.Body, largestHedgedBody+1))
	if err != nil {
		upload.Close(req)
		return nil, false, &upload.Error{Err: err}
	}

	copied := *req
	if len(data) > largestHedgedBody {
		copied.Body = call.Unread(req.Body, data)
		return &copied, false, nil
	}
	upload.Close(req)
	copied.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return &copied, true, nil
}

func (t *hedgeTransport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*hedgeTransport); ok {
		t.accounts.Inherit(old.accounts)
		t.latencies.Inherit(old.latencies)
	}
}

func (t *hedgeTransport) status() []KeyStatus { return t.balances(&t.events) }
