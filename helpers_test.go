package keel_test

import (
	"context"
	"flag"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	goleak.VerifyTestMain(m)
}

const (
	ms  = time.Millisecond
	sec = time.Second

	api = "https://api.test/"
)

var errReset = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

// over returns a client with policies on base.
func over(t *testing.T, base http.RoundTripper, policies ...keel.Policy) *http.Client {
	t.Helper()
	transport, err := keel.NewChain(policies...).Wrap(base)
	require.NoError(t, err)
	return &http.Client{Transport: transport}
}

// observed is over, with a recorder of the chain's events.
func observed(t *testing.T, base http.RoundTripper, policies ...keel.Policy) (*http.Client, *sim.Recorder) {
	t.Helper()
	events := new(sim.Recorder)
	return over(t, base, keel.NewChain(policies...).Observe(events.Observe)), events
}

// An outcome is a call read to its end.
type outcome struct {
	resp   *http.Response
	status int
	body   string
	err    error
	took   time.Duration
}

func do(client keel.Doer, req *http.Request) (o outcome) {
	began := time.Now()
	if o.resp, o.err = client.Do(req); o.err == nil {
		var body []byte
		body, o.err = io.ReadAll(o.resp.Body)
		_ = o.resp.Body.Close()
		o.status, o.body = o.resp.StatusCode, string(body)
	}
	o.took = time.Since(began)
	return o
}

func request(ctx context.Context, method, url string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

func get(client keel.Doer, url string, header ...string) outcome {
	return do(client, request(context.Background(), http.MethodGet, url, nil, header...))
}

func getWith(ctx context.Context, client keel.Doer, url string) outcome {
	return do(client, request(ctx, http.MethodGet, url, nil))
}

func post(client keel.Doer, url, body string, header ...string) outcome {
	return do(client, request(context.Background(), http.MethodPost, url, strings.NewReader(body), header...))
}

// open makes a call and leaves its body unread.
func open(ctx context.Context, t *testing.T, client keel.Doer, url string) *http.Response {
	t.Helper()
	resp, err := client.Do(request(ctx, http.MethodGet, url, nil))
	require.NoError(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func inBackground(call func() outcome) <-chan outcome {
	done := make(chan outcome, 1)
	go func() { done <- call() }()
	return done
}

func within(t *testing.T, d time.Duration) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func cancelledAfter(t *testing.T, d time.Duration) context.Context {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

func keelError(t *testing.T, err error) (e *keel.Error) {
	t.Helper()
	require.ErrorAs(t, err, &e)
	return e
}

// A step is one answer of a stub.
type step func(*http.Request) (*http.Response, error)

func (s step) RoundTrip(req *http.Request) (*http.Response, error) { return s(req) }

// A stub is a base with no network, for what a real one cannot be made to do. It
// plays its steps in turn, and the last repeats.
type stub struct {
	steps atomic.Pointer[[]step]
	calls atomic.Int32
}

func stubOf(steps ...step) *stub {
	s := new(stub)
	s.play(steps...)
	return s
}

func (s *stub) play(steps ...step) {
	s.steps.Store(&steps)
	s.calls.Store(0)
}

func (s *stub) count() int { return int(s.calls.Load()) }

func (s *stub) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	steps := *s.steps.Load()
	return steps[min(int(s.calls.Add(1)), len(steps))-1](req)
}

func reply(status int, header ...string) step {
	return func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: tracked("body"), ContentLength: -1, Request: req}
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp, nil
	}
}

func replyWith(status int, body io.ReadCloser) step {
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Body: body}, nil
	}
}

func fail(err error) step { return func(*http.Request) (*http.Response, error) { return nil, err } }

func panics(*http.Request) (*http.Response, error) { panic("boom") }

func after(d time.Duration, next step) step {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return next(req)
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

var hang = after(1000*time.Hour, nil)

// A trackedBody has no GetBody when it is a request's, and tells if it was closed.
type trackedBody struct {
	io.Reader
	closed atomic.Bool
}

func tracked(text string) *trackedBody { return &trackedBody{Reader: strings.NewReader(text)} }

func (b *trackedBody) Close() error {
	b.closed.Store(true)
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// foreign is middleware that hides all that keel's layers share with each other.
var foreign = keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	type key struct{}
	resp, err := next.RoundTrip(req.Clone(context.WithValue(req.Context(), key{}, true)))
	if err == nil && resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = struct{ io.ReadCloser }{resp.Body}
	}
	return resp, err
})

// eachSeam runs a test with nothing between two policies, and with foreign middleware.
func eachSeam(t *testing.T, test func(t *testing.T, seam keel.Policy)) {
	t.Helper()
	t.Run("adjacent", func(t *testing.T) { test(t, keel.NewChain()) })
	t.Run("apart", func(t *testing.T) { test(t, foreign) })
}
