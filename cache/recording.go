package cache

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/replay"
)

// closeWait is how long Close waits for the rest of a body, so that the entry is
// there when it returns. Reading goes on until replay.DrainTime.
const closeWait = 50 * time.Millisecond

// A recording is the leader's side of a body that is being stored. The fetch
// reads ahead of it, so that a slow leader holds no follower up. If the body
// outgrows the cache, the leader reads the rest straight from the source.
type recording struct {
	source *http.Response
	// shown is the leader's copy of source. net/http writes trailers into source as
	// the fetch reads, which would race with a leader that looks at them.
	shown        *http.Response
	sourceClosed atomic.Bool
	flight       *flight
	call         call.Call

	grew     chan struct{} // has room for one signal
	finished chan struct{}

	mu       sync.Mutex
	data     []byte
	offset   int
	end      error // once finished; nil if the source has more
	panicked any
	closed   bool
}

func newRecording(source *http.Response, f *flight) *recording {
	shown := *source
	b := &recording{
		source: source, shown: &shown, flight: f, call: call.Call{Req: source.Request},
		grew: make(chan struct{}, 1), finished: make(chan struct{}),
	}
	shown.Body, shown.Trailer = b, source.Trailer.Clone()
	return b
}

func (b *recording) closeSource() {
	if b.sourceClosed.CompareAndSwap(false, true) {
		_ = b.source.Body.Close()
	}
}

// closeAfterFlight is for a source whose Read may not end with its context.
func (b *recording) closeAfterFlight() {
	context.AfterFunc(b.flight, func() { time.AfterFunc(call.Grace, b.closeSource) })
}

func (b *recording) show(data []byte) {
	b.mu.Lock()
	b.data = data
	b.mu.Unlock()
	b.wake()
}

func (b *recording) wake() {
	select {
	case b.grew <- struct{}{}:
	default:
	}
}

// finish ends the fetch's reading, and reports whether the leader is still there.
func (b *recording) finish(data []byte, end error) (open bool) {
	if end != nil {
		b.closeSource()
	}
	b.mu.Lock()
	b.data, b.end, open = data, end, !b.closed
	close(b.finished)
	b.mu.Unlock()
	if !open {
		b.closeSource()
	}
	return open
}

// abort finishes with a panic for the leader's next Read.
func (b *recording) abort(panicked any) (open bool) {
	if isClosed(b.finished) {
		return false
	}
	b.mu.Lock()
	b.panicked = panicked
	b.mu.Unlock()
	return b.finish(nil, errAborted)
}

func (b *recording) Read(p []byte) (int, error) {
	for {
		n, finished, err := b.take(p)
		if finished && err == nil {
			n, err = b.source.Body.Read(p)
		}
		if err == io.EOF && len(b.source.Trailer) > 0 {
			if b.shown.Trailer == nil {
				b.shown.Trailer = http.Header{}
			}
			maps.Copy(b.shown.Trailer, b.source.Trailer)
		}
		if n > 0 || err != nil || finished || len(p) == 0 {
			return n, err
		}
		if err := b.wait(); err != nil {
			return 0, err
		}
	}
}

// take copies out what has arrived. finished is whether all that the fetch read
// was taken before.
func (b *recording) take(p []byte) (n int, finished bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return 0, false, http.ErrBodyReadAfterClose
	case b.offset < len(b.data):
		n = copy(p, b.data[b.offset:])
		b.offset += n
		return n, false, nil
	case !isClosed(b.finished):
		return 0, false, nil
	}
	result{panicked: b.panicked}.repanic()
	b.data = nil
	return 0, true, b.end
}

func (b *recording) wait() error {
	select {
	case <-b.grew:
	case <-b.finished:
	case <-b.call.Req.Context().Done():
		return b.call.Err()
	case <-b.call.Req.Cancel: //nolint:staticcheck // http.Client.Timeout still uses it
		return b.call.Err()
	}
	return nil
}

// abandon is Close for a body that no leader took. The flight goes on for others.
func (b *recording) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.closeAfterFlight()
}

// Close gives the fetch a moment to finish: a JSON decoder stops just short of EOF.
func (b *recording) Close() error {
	b.mu.Lock()
	already, finished := b.closed, isClosed(b.finished)
	b.closed = true
	b.mu.Unlock()
	b.wake()
	switch {
	case already:
	case finished:
		b.closeSource()
	default:
		b.closeAfterFlight()
		b.linger()
	}
	return nil
}

func (b *recording) linger() {
	if b.call.Ended() || !b.flight.hold() {
		return
	}
	go func() {
		defer b.flight.leave(b.call)
		select {
		case <-b.finished:
		case <-time.After(replay.DrainTime):
		}
	}()
	_, _ = b.call.Wait(b.finished, closeWait)
}
