package httptestutil_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func TestSoundPoliciesKeepTheContract(t *testing.T) {
	t.Run("no-op", func(t *testing.T) {
		httptestutil.CheckPolicy(t, func(string) keel.Policy { return keel.PolicyFunc(passOn) })
	})
	t.Run("retries for ever without waiting", func(t *testing.T) {
		httptestutil.CheckPolicy(t, func(string) keel.Policy {
			return keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				for {
					resp, err := next.RoundTrip(req)
					if req.Body != nil || req.Context().Err() != nil || err == nil && resp.StatusCode < 400 {
						return resp, err
					}
					if err == nil {
						resp.Body.Close()
					}
				}
			})
		})
	})
}

// afterwards returns a policy that tampers with each response.
func afterwards(change func(*http.Response) *http.Response) keel.PolicyFunc {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		return change(resp), nil
	}
}

// beforehand returns a policy that tampers with each request.
func beforehand(change func(*http.Request) *http.Request) keel.PolicyFunc {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		return next.RoundTrip(change(req))
	}
}

// retryOnce returns a policy that repeats a read that met 503, after calling between.
func retryOnce(between func(*http.Response)) keel.PolicyFunc {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusServiceUnavailable || req.Body != nil {
			return resp, err
		}
		between(resp)
		return next.RoundTrip(req)
	}
}

// opaque hides all but RoundTrip of the transport that it wraps.
type opaque struct{}

func (opaque) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	return struct{ http.RoundTripper }{next}, nil
}

// leak never ends. TestMain knows it by name.
func leak() {
	for {
		time.Sleep(time.Minute)
	}
}

func TestEachClauseCatchesAPolicyThatBreaksIt(t *testing.T) {
	var inFlight atomic.Int32
	detach := beforehand(func(r *http.Request) *http.Request { return r.WithContext(context.WithoutCancel(r.Context())) })
	for _, tc := range []struct {
		clause, fault, want string
		policy              keel.Policy
	}{
		{"RequestUnchanged", "sets a header through a shallow copy", "was changed", beforehand(func(r *http.Request) *http.Request {
			r = r.WithContext(r.Context())
			r.Header.Set("Authorization", "token")
			return r
		})},
		{"RequestUnchanged", "edits the URL", "was changed", beforehand(func(r *http.Request) *http.Request {
			r.URL.RawQuery = ""
			return r
		})},
		{"RequestUnchanged", "drops GetBody", "replaced", beforehand(func(r *http.Request) *http.Request {
			r.GetBody = nil
			return r
		})},
		{"RequestBodiesClosed", "refuses under load", "request bodies never closed",
			keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				defer inFlight.Add(-1)
				if inFlight.Add(1) > 1 {
					return nil, keel.ErrBulkheadFull
				}
				return next.RoundTrip(req)
			})},
		{"RequestBodiesClosed", "forgets a copy", "request bodies never closed", beforehand(func(r *http.Request) *http.Request {
			if r.GetBody != nil {
				_, _ = r.GetBody()
			}
			return r
		})},
		{"ResponseBodiesClosed", "drops a 503", "answers 503: response bodies never closed", retryOnce(func(*http.Response) {})},
		{"BodyIntact", "defers cancel", "a healthy call failed",
			keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				ctx, cancel := context.WithCancel(req.Context())
				defer cancel()
				return next.RoundTrip(req.WithContext(ctx))
			})},
		{"BodyIntact", "swallows a read error", "cut ended without an error", afterwards(func(r *http.Response) *http.Response {
			data, _ := io.ReadAll(r.Body)
			r.Body.Close()
			r.Body = io.NopCloser(strings.NewReader(string(data)))
			return r
		})},
		{"BodyIntact", "eats the first byte", "the body is", afterwards(func(r *http.Response) *http.Response {
			_, _ = r.Body.Read(make([]byte, 1))
			return r
		})},
		{"BodyIntact", "returns nothing", "neither an error nor a response", afterwards(func(r *http.Response) *http.Response {
			r.Body.Close()
			return nil
		})},
		{"CancelledBefore", "detaches", "reached the server", detach},
		{"CancelledBefore", "hides the cause", "does not match context.Canceled",
			keel.PolicyFunc(func(*http.Request, http.RoundTripper) (*http.Response, error) { return nil, errors.New("no") })},
		{"CancelledDuring", "detaches", "hangs: the call did not return", detach},
		{"CancelledDuring", "sleeps", "answers 503: the call did not return", retryOnce(func(r *http.Response) {
			r.Body.Close()
			time.Sleep(time.Millisecond)
		})},
		{"ResponseBodiesClosed", "detaches", "a call never returned", detach},
		{"Upgrade", "wraps the body", "writable", afterwards(func(r *http.Response) *http.Response {
			r.Body = struct{ io.ReadCloser }{r.Body}
			return r
		})},
		{"Upgrade", "times the connection out", "closed", afterwards(func(r *http.Response) *http.Response {
			time.AfterFunc(time.Second, func() { r.Body.Close() })
			return r
		})},
		{"Trailers", "copies the response", "trailer was lost", afterwards(func(r *http.Response) *http.Response {
			clone := *r
			return &clone
		})},
		{"CloseIdleConnections", "hides the method", "did not reach", opaque{}},
		{"CloseIdleConnections", "is nil", "is nil", nil},
		{"CloseIdleConnections", "does not build", "PolicyFunc", keel.PolicyFunc(nil)},
		{"NoGoroutineLeft", "leaks on a retry", "httptestutil_test.leak", retryOnce(func(r *http.Response) {
			r.Body.Close()
			go leak()
		})},
	} {
		t.Run(tc.clause+" "+tc.fault, func(t *testing.T) {
			httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
				err := httptestutil.Verdict(t, tc.clause, cfg, func(string) keel.Policy { return tc.policy })
				if cfg.HTTP2 && tc.clause == "Upgrade" {
					assert.NoError(t, err)
					return
				}
				assert.ErrorContains(t, err, tc.want)
			})
		})
	}
}
