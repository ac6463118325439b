package resume

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/hint"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/schedule"
	"github.com/keel/keel/internal/table"
)

// A gap is the time from an interruption to the next byte.
type gap struct {
	began  time.Time
	pauses *schedule.Backoff
	tries  int
	asked  time.Duration // the wait that the server asked for after the last try
	last   error         // how the last try failed
}

func newGap() *gap {
	return &gap{began: time.Now(), pauses: schedule.New(100*time.Millisecond, 2, 2*time.Second)}
}

// pause returns the wait before the next try, and false if there is to be none.
// The first comes at once, and the last just as patience runs out.
func (g *gap) pause(patience time.Duration) (time.Duration, bool) {
	if g.tries == 0 {
		return 0, true
	}
	left := patience - time.Since(g.began)
	return max(g.asked, min(g.pauses.Next(), left)), left > 0 && g.asked <= left
}

// reconnect replaces the src that was cut, or returns the reader's error.
func (b *body) reconnect() error {
	c := call.Begin(b.req.Clone(b.retire()))
	if c.Req.Header == nil {
		c.Req.Header = http.Header{}
	}
	unsettled := b.recheck.rewind(&b.rest)
	b.rest.ask(c.Req.Header)
	if b.gap == nil {
		b.gap = newGap()
	}

	for {
		pause, ok := b.gap.pause(b.policy.Patience)
		if !ok {
			return b.giveUp("no_progress", b.cut, fmt.Errorf("no progress within %v (Patience): %w", b.policy.Patience, b.gap.last))
		}
		if _, err := c.Wait(nil, max(pause, unsettled)); err != nil {
			return b.giveUp("call_ended", err, b.cut)
		}
		unsettled = 0
		b.gap.tries++
		b.gap.asked = 0

		resp, err := b.Send(c.Req)
		switch {
		case err != nil && c.Ended():
			return b.giveUp("call_ended", c.Err(), b.cut)
		case err != nil && (keel.IsRefusal(err) || keel.Transient(c.Req, nil, err)):
			b.gap.last = neterr.WithoutURL(err)
		case err != nil:
			return b.giveUp("failed", b.cut, neterr.WithoutURL(err))
		case keel.Transient(c.Req, resp, nil):
			b.gap.last = fmt.Errorf("status %d", resp.StatusCode)
			b.gap.asked, _ = hint.Wait(resp.Header)
			replay.Discard(resp)
		default:
			return b.carryOn(resp)
		}
	}
}

// carryOn makes resp the next src, if it is the right one.
func (b *body) carryOn(resp *http.Response) error {
	end, err := b.rest.accept(resp)
	if err == nil && !b.adopt(resp.Body) {
		err = http.ErrBodyReadAfterClose
	}
	if err != nil {
		_ = resp.Body.Close()
		if errors.Is(err, ErrChanged) {
			return b.giveUp("changed", b.cut, err)
		}
		return b.giveUp("mismatch", b.cut, err)
	}

	e := keel.Event{Kind: Resumed, Level: slog.LevelInfo, Reason: "cut", Err: b.cut, Duration: time.Since(b.gap.began)}
	if errors.Is(b.cut, keel.ErrTimeout) {
		e.Reason = "stalled"
	}
	b.srcEnd, b.cut, b.gap.last = end, nil, errors.New("the 206 brought no byte")
	b.events.Report(b.req, e)
	return nil
}

// giveUp returns the reader's error, which matches both what ended the body and
// the detail.
func (b *body) giveUp(reason string, cause, detail error) error {
	if b.isClosed() {
		return http.ErrBodyReadAfterClose
	}
	_ = b.src.Close()
	// How a try failed must not pass for the body's end, or for a call that never left.
	if errors.Is(detail, io.EOF) || keel.IsRefusal(detail) {
		detail = errors.New(detail.Error())
	}
	err := &keel.Error{Policy: "resume", Key: table.Origin(b.req.URL).String(), Err: fmt.Errorf("%w; %w", cause, detail)}
	b.decline(reason, err)
	return err
}
