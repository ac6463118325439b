package promises_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
)

// A call is a caller at work.
type call struct {
	caller
	id        int
	sent      atomic.Int64 // requests that reached the base
	processed atomic.Int64
	returned  atomic.Bool
}

func (w *world) callOf(req *http.Request) *call {
	id, _ := strconv.Atoi(req.Header.Get(callHeader))
	return w.calls[id]
}

// make plays c from its start to the last that it does with the body.
func (w *world) make(c *call, transport http.RoundTripper) {
	defer func() {
		c.returned.Store(true)
		if p := recover(); p != nil {
			w.violate(noPanic, "call %d panicked: %v\n%s", c.id, p, debug.Stack())
		}
	}()
	time.Sleep(c.start)
	ctx, cancel := w.contextFor(c)
	if c.ending == cancelled || c.ending == deadline {
		transport = w.punctual(transport, c.endsAfter, "its context")
	}
	req := w.request(ctx, c)
	before := req.Clone(ctx)

	resp, err := transport.RoundTrip(req)
	if err != nil {
		w.publish("an error", withoutClientWrapper(err).Error())
	} else {
		w.consume(c, resp, cancel)
	}
	if req.Body != before.Body || req.URL.String() != before.URL.String() ||
		!reflect.DeepEqual(req.Header, before.Header) {
		w.violate(requestUnchanged, "call %d had its request changed", c.id)
	}
}

// withoutClientWrapper strips what the base's own http.Client says, which keel passes on untouched.
func withoutClientWrapper(err error) error {
	if wrapper, ok := err.(*url.Error); ok { //nolint:errorlint // inside one of keel's, it is keel's to hide
		return wrapper.Err
	}
	return err
}

// contextFor returns a context that is left to run unless c ends it, so that no
// cancellation hides a leak.
func (w *world) contextFor(c *call) (context.Context, context.CancelFunc) {
	ctx := w.traced
	if c.maxAttempts > 0 {
		ctx = keel.WithOverride(ctx, keel.Override{MaxAttempts: c.maxAttempts})
	}
	switch {
	case c.ending == deadline:
		return context.WithTimeout(ctx, c.endsAfter)
	case c.ending == background && c.habit != cancelsAndWalks:
		return ctx, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	if c.ending == cancelled {
		time.AfterFunc(c.endsAfter, cancel)
	}
	return ctx, cancel
}

func (w *world) request(ctx context.Context, c *call) *http.Request {
	target := fmt.Sprintf("%s/%s/%d?key=%s", w.servers[c.replica].URL, secret, c.resource, secret)
	req, err := http.NewRequestWithContext(ctx, c.method, target, nil)
	if err != nil {
		panic(err)
	}
	req.Header.Set(callHeader, strconv.Itoa(c.id))
	req.Header.Set("X-Api-Key", fmt.Sprint(secret, c.user))
	if c.keyed {
		req.Header.Set("Idempotency-Key", fmt.Sprint(secret, c.id))
	}
	if c.userinfo {
		req.URL.User = url.UserPassword(secret, secret)
	}

	payload := c.payload()
	var open func() io.Reader
	switch c.upload {
	case noUpload:
		return req
	case sharedReader:
		shared := new(lockedReader)
		open = func() io.Reader { return shared.reset(payload) }
	case rewindable:
		req.ContentLength = int64(len(payload))
		fallthrough
	default:
		open = func() io.Reader { return bytes.NewReader(payload) }
	}
	getBody := func() (io.ReadCloser, error) { return w.trackUpload(c, open()), nil }
	if req.Body, _ = getBody(); c.upload != oneShot {
		req.GetBody = getBody
	}
	return req
}

type lockedReader struct {
	mu   sync.Mutex
	data bytes.Reader
}

func (r *lockedReader) reset(data []byte) io.Reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.data.Reset(data)
	return r
}

func (r *lockedReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.data.Read(p)
}

// consume treats the body as c's habit is, and checks whatever it reads.
func (w *world) consume(c *call, resp *http.Response, cancel context.CancelFunc) {
	body, limit := resp.Body, int64(1<<30)
	if c.habit.closes() {
		defer body.Close()
	}
	switch c.habit {
	case neverReads:
		return
	case cancelsAndWalks:
		time.Sleep(c.habitAfter)
		cancel()
		return
	case readsLate:
		time.Sleep(c.habitAfter)
	case readsSome:
		limit = 7
	case closesTwice:
		defer body.Close()
	case closesInRead:
		time.AfterFunc(c.habitAfter, func() { _ = body.Close() })
	}

	got, err := io.ReadAll(io.LimitReader(body, limit))
	want, known := c.expected(resp)
	switch whole := err == nil && int64(len(got)) < limit; {
	case !known:
		w.violate(rightBytes, "call %d got a %d that it did not ask for", c.id, resp.StatusCode)
	case !bytes.HasPrefix(want, got):
		w.violate(rightBytes, "call %d read %d bytes of a %d, and they are wrong", c.id, len(got), resp.StatusCode)
	case whole && len(got) < len(want):
		w.violate(rightBytes, "call %d read %d bytes of %d, and no error", c.id, len(got), len(want))
	case err != nil:
		w.publish("a body's error", err.Error())
	}
}

// expected returns the body that belongs with resp's headers.
func (c *call) expected(resp *http.Response) (body []byte, known bool) {
	switch {
	case c.method == http.MethodHead:
		return nil, true
	case resp.Header.Get("Content-Type") == standInType:
		return []byte(standInBody), true
	case resp.StatusCode == http.StatusOK:
		return c.content(resp.Header.Get(versionHeader)), true
	case resp.StatusCode < http.StatusBadRequest:
		return nil, false
	case resp.Header.Get("X-Echo") == "":
		return fmt.Appendln(nil, resp.StatusCode, chaos.ErrInjected), true
	}
	return complaint(resp.StatusCode), true
}
