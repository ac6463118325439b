package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A stub answers at once. Like http.Transport it derives a context from the
// request's and takes its Done, so a policy pays for any context that it put off.
type stub struct{ header http.Header }

func (s stub) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	_ = ctx.Done()
	if req.Body != nil {
		defer req.Body.Close()
		if _, err := io.Copy(io.Discard, req.Body); err != nil {
			return nil, err
		}
	}
	return &http.Response{StatusCode: http.StatusOK, Header: s.header, Body: newBody("ok"), ContentLength: 2, Request: req}, nil
}

type body struct{ strings.Reader }

func newBody(text string) *body { return &body{*strings.NewReader(text)} }
func (*body) Close() error      { return nil }

func kibibyte() string { return strings.Repeat("x", 1024) }

var errReachedBase = errors.New("a call that should have stopped short reached the base")

// answeringOnce returns a base that sends one cacheable response and then fails.
func answeringOnce(status int) func() http.RoundTripper {
	return func() http.RoundTripper {
		var used atomic.Bool
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			if used.Swap(true) {
				return nil, errReachedBase
			}
			return &http.Response{
				StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
				Body: newBody(kibibyte()), ContentLength: 1024, Request: req,
				Header: http.Header{
					"Cache-Control": {"max-age=3600"}, "Content-Type": {"application/json"},
					"Date": {time.Now().UTC().Format(http.TimeFormat)}, "Etag": {`"1"`},
				},
			}, nil
		})
	}
}

// A contextKind is the kind of context that calls are made with.
type contextKind string

const (
	background contextKind = "background"
	shared     contextKind = "cancellable, shared"
	perCall    contextKind = "cancellable, one a call"
)

// A caller makes a workload's calls through one library.
type caller struct {
	workload
	kind      contextKind
	transport http.RoundTripper
	requests  []*http.Request
	made      int // so that each run takes the hosts up where the last left off
}

// caller returns a warmed-up caller through policy, or of the bare base if that is nil.
func (w workload) caller(tb testing.TB, kind contextKind, policy keel.Policy) *caller {
	tb.Helper()
	c := &caller{workload: w, kind: kind, transport: stub{http.Header{}}, requests: w.requests(tb, kind)}
	if w.base != nil {
		c.transport = w.base()
	}
	if policy != nil {
		var err error
		c.transport, err = policy.Wrap(c.transport)
		require.NoError(tb, err)
	}
	if w.refused {
		if resp, err := c.transport.RoundTrip(c.requests[0]); err == nil {
			tb.Cleanup(func() { _ = resp.Body.Close() }) // till then it holds its slot
		}
	}
	require.NoError(tb, c.run(len(c.requests)+100), w.name)
	return c
}

func (w workload) requests(tb testing.TB, kind contextKind) []*http.Request {
	tb.Helper()
	ctx, hosts := context.Background(), w.hosts
	if kind == shared {
		ctx = tb.Context()
	}
	if hosts == nil {
		hosts = []string{"api.example.com"}
	}
	var requests []*http.Request
	for _, host := range hosts {
		method, content := http.MethodGet, io.Reader(nil)
		if w.post {
			method, content = http.MethodPost, strings.NewReader(kibibyte())
		}
		req, err := http.NewRequestWithContext(ctx, method, "https://"+host+"/v1/items", content)
		require.NoError(tb, err)
		requests = append(requests, req)
	}
	return requests
}

// run makes n calls, shared among the workload's callers.
func (c *caller) run(n int) error {
	first := c.made
	c.made += n
	if c.callers == 0 {
		return c.series(first, first+n)
	}
	errs := make([]error, c.callers)
	var all sync.WaitGroup
	for i := range c.callers {
		all.Go(func() { errs[i] = c.series(first+n*i/c.callers, first+n*(i+1)/c.callers) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (c *caller) series(from, to int) error {
	buffer := make([]byte, 2048)
	for i := from; i < to; i++ {
		err := c.call(c.requests[i%len(c.requests)], buffer)
		if (err != nil) != c.refused || err == errReachedBase { //nolint:errorlint // errors.Is would be timed too, and no refusal row wraps it
			return errors.Join(fmt.Errorf("call %d had the wrong outcome", i), err)
		}
	}
	return nil
}

func (c *caller) call(req *http.Request, buffer []byte) (err error) {
	if c.kind == perCall {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		req = req.WithContext(ctx)
	}
	if c.post {
		req = new(*req)
		if req.Body, err = req.GetBody(); err != nil {
			return err
		}
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for err == nil {
		_, err = resp.Body.Read(buffer)
	}
	if err == io.EOF {
		return nil
	}
	return err
}
