package failover_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
)

func TestKeepsTheContract(t *testing.T) {
	t.Run("preferred", func(t *testing.T) {
		httptestutil.CheckPolicy(t, func(url string) keel.Policy {
			return &failover.Policy{Endpoints: []string{url, url + "/standby"}}
		})
	})
	t.Run("after a switch", func(t *testing.T) {
		httptestutil.CheckPolicy(t, func(url string) keel.Policy {
			dead := keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
				if req.URL.Host != "dead.test" {
					return next.RoundTrip(req)
				}
				if req.Body != nil {
					req.Body.Close()
				}
				return nil, keel.ErrCircuitOpen
			})
			return keel.NewChain(&failover.Policy{Endpoints: []string{"http://dead.test", url}}, dead)
		})
	})
}

func TestGoesOnUntilAnEndpointAnswers(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		s := newService(t, cfg)
		answer, err := s.do(s.request(t.Context(), http.MethodGet, s.c.URL, nil))
		require.NoError(t, err)
		assert.Equal(t, "200 a", answer, "whichever is named, the preferred one serves")

		s.a.Stop()
		s.b.Script(httptestutil.Status(503))
		assert.Equal(t, "200 c", s.send(http.MethodPut, strings.NewReader("payload")))
		assert.Equal(t, "payload", s.b.Requests()[0].Body)
		assert.Equal(t, "payload", s.c.Requests()[0].Body)

		assert.Equal(t, []string{"error", "status"}, s.events.Reasons(failover.EndpointDown))
		last := s.events.Events(failover.Switched)[1]
		assert.Equal(t, []any{"failover", s.a.URL, s.c.URL, 503}, []any{last.Policy, last.Origin, last.Key, last.Status})
	})
}

func TestKillingAReplicaUnderLoadLosesNoCall(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		s := newService(t, cfg)
		s.a.Script(httptestutil.Status(204)) // no body for the kill to cut
		var callers sync.WaitGroup
		var calls atomic.Int32
		for range 8 {
			callers.Go(func() {
				for range 25 {
					if calls.Add(1) == 100 {
						s.a.Stop()
					}
					assert.Contains(t, []string{"204 ", "200 b"}, s.get())
				}
			})
		}
		callers.Wait()
		assert.Positive(t, s.b.Count())
	})
}

func TestOnlyWhatIsSafeGoesAgain(t *testing.T) {
	oneShot := func(req *http.Request) { req.GetBody = nil }
	for name, c := range map[string]struct {
		method   string
		edit     func(*http.Request)
		step     http.Handler // nil: nothing listens
		want     string
		declined []string
	}{
		"POST after 500":        {"POST", nil, httptestutil.Status(500), "500 ", []string{"not_idempotent"}},
		"POST after a drop":     {"POST", nil, httptestutil.Drop(), "", []string{"not_idempotent"}},
		"POST that never left":  {"POST", nil, nil, "200 b", nil},
		"POST turned away":      {"POST", nil, httptestutil.Status(429), "200 b", nil},
		"POST with a key":       {"POST", func(r *http.Request) { r.Header.Set("Idempotency-Key", "k") }, httptestutil.Status(500), "200 b", nil},
		"POST named idempotent": {"POST", func(r *http.Request) { r.URL.Path = "/search" }, httptestutil.Status(500), "200 b", nil},
		"one-shot body":         {"PUT", oneShot, httptestutil.Status(503).Body("busy"), "503 busy", []string{"one_shot_body"}},
		"lasting failure":       {"PUT", nil, httptestutil.Status(404), "404 ", nil},
		"failing GetBody": {"PUT", func(r *http.Request) {
			r.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		}, httptestutil.Status(503).Body("busy"), "503 busy", []string{"rewind_failed"}},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, s *service) {
				s.policy.Idempotent = func(req *http.Request) bool { return req.URL.Path == "/search" }
				s.use(s.policy)
				if c.step == nil {
					s.a.Stop()
				} else {
					s.a.Script(c.step)
				}
				req := s.request(t.Context(), c.method, s.a.URL, strings.NewReader("payload"))
				if c.edit != nil {
					c.edit(req)
				}
				answer, _ := s.do(req)
				assert.Equal(t, c.want, answer)
				assert.ElementsMatch(t, c.declined, s.events.Reasons(failover.Declined))
				if c.want == "200 b" {
					assert.Equal(t, "payload", s.b.Requests()[0].Body)
				} else {
					assert.Zero(t, s.b.Count())
				}
			})
		})
	}
}

func TestWhenAllFailTheCallerGetsTheMostTellingOutcome(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		breaker := &keel.Breaker{Hold: time.Minute}
		s.use(s.policy, breaker)
		s.a.Script(httptestutil.Status(500).Body("first"))
		s.b.Script(httptestutil.Status(503).Body("second"))
		s.c.Stop()
		assert.Equal(t, "503 second", s.get(), "a response, over a later error")
		assert.Equal(t, []string{"exhausted"}, s.events.Reasons(failover.Declined))

		breaker.Isolate(originOf(s.b), originOf(s.c))
		assert.Equal(t, "500 first", s.get(), "a response, over a refusal")

		time.Sleep(time.Minute)
		s.a.Script(httptestutil.Drop())
		_, err := s.do(s.request(t.Context(), http.MethodGet, s.a.URL, nil))
		require.Error(t, err)
		assert.False(t, keel.IsRefusal(err), "the request did leave")

		breaker.Isolate()
		_, err = s.do(s.request(t.Context(), http.MethodGet, s.a.URL, nil))
		assert.ErrorIs(t, err, keel.ErrCircuitOpen)
	})
}

func TestAnEarlier429DoesNotInviteARetryOfAPostThatMayHaveRun(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.use(&keel.Retry{}, s.policy)
		s.a.Script(httptestutil.Status(429))
		s.b.Script(httptestutil.Drop())
		assert.Equal(t, "error", s.send(http.MethodPost, strings.NewReader("charge")))
		assert.Equal(t, []int{1, 1, 0}, s.counts())
	})
}

func TestAnOpenCircuitIsSkippedWithoutWaiting(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.policy.AvoidFor = time.Nanosecond
		s.use(s.policy, &keel.Breaker{ConsecutiveFailures: 1, BreakFor: 3 * time.Second, Hold: time.Minute})
		s.a.Script(httptestutil.Status(503), httptestutil.OK("a"))
		began := time.Now()
		for range 3 {
			assert.Equal(t, "200 b", s.get())
			time.Sleep(time.Millisecond)
		}
		assert.Equal(t, 3*time.Millisecond, time.Since(began))
		assert.Equal(t, []string{"status", "refused", "refused"}, s.events.Reasons(failover.Switched))

		time.Sleep(3 * time.Second)
		assert.Equal(t, "200 a", s.get())
	})
}

type closeCounter struct {
	io.Reader
	closes atomic.Int32
}

func (c *closeCounter) Close() error { c.closes.Add(1); return nil }

func TestAOneShotUploadSkipsOpenCircuitsAndIsClosedOnce(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		breaker := &keel.Breaker{}
		s.use(s.policy, breaker)
		upload := func(want string) {
			body := &closeCounter{Reader: strings.NewReader("payload")}
			assert.Equal(t, want, s.send(http.MethodPost, body))
			time.Sleep(time.Second)
			assert.EqualValues(t, 1, body.closes.Load())
		}
		breaker.Isolate(originOf(s.a))
		upload("200 b")
		assert.Equal(t, "payload", s.b.Requests()[0].Body)
		s.b.Stop()
		time.Sleep(time.Second)
		upload("error")
		breaker.Isolate()
		upload("error")
	})
}

func TestEachHedgeGoesToAnotherEndpoint(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.use(&keel.Hedge{Delay: 10 * time.Millisecond}, s.policy)
		s.a.Script(httptestutil.Hang())
		s.b.Script(httptestutil.Hang())
		assert.Equal(t, "200 c", s.get())
		assert.Equal(t, []int{1, 1, 1}, s.counts())
		time.Sleep(time.Second)
		assert.Zero(t, s.events.Count(failover.EndpointDown), "losing a race is no failure")
	})
}

func TestAHedgeAvoidsTheEndpointThatItsOriginalProbes(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.policy.Endpoints = s.policy.Endpoints[:2]
		s.use(&keel.Hedge{Delay: 10 * time.Millisecond, MaxAttempts: 2}, s.policy)
		s.a.Script(httptestutil.Status(503), httptestutil.Hang())
		assert.Equal(t, "200 b", s.get())
		time.Sleep(time.Second)
		assert.Equal(t, "200 b", s.get())
		assert.Equal(t, []int{2, 2, 0}, s.counts())
	})
}

func TestAnUnknownHostOrBadCertificateIsTheEndpointsFault(t *testing.T) {
	cfg := httptestutil.Config{TLS: true}
	good, untrusted := cfg.NewServer(t), cfg.NewServer(t)
	trusting, wary := good.Transport(), untrusted.Transport()
	wary.TLSClientConfig = trusting.TLSClientConfig.Clone()
	transport, err := (&failover.Policy{Endpoints: []string{"https://gone.test", untrusted.URL, good.URL}}).Wrap(
		transportFunc(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(untrusted.URL, req.URL.Host) {
				return wary.RoundTrip(req)
			}
			return trusting.RoundTrip(req) // it finds no other host, and asks no resolver
		}))
	require.NoError(t, err)
	resp, err := (&http.Client{Transport: transport}).Post(good.URL, "text/plain", strings.NewReader("payload"))
	require.NoError(t, err)
	resp.Body.Close()
	assert.Equal(t, []int{1, 0}, []int{good.Count(), untrusted.Count()})
}

func TestWhenChoosesFailuresButIsNotAskedAboutACancelledCall(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.policy.When = func(_ *http.Request, resp *http.Response, _ error) bool {
			return resp.StatusCode == http.StatusNotFound
		}
		s.use(s.policy)
		s.a.Script(httptestutil.Hang(), httptestutil.Status(503), httptestutil.Status(404))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err := s.do(s.request(ctx, http.MethodGet, s.a.URL, nil))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []string{"503 ", "200 b"}, []string{s.get(), s.get()})
	})
}

func TestAPanicInWhenClosesTheResponse(t *testing.T) {
	body := &closeCounter{Reader: strings.NewReader("answer")}
	transport, err := (&failover.Policy{
		Endpoints: []string{"http://a.test"},
		When:      func(*http.Request, *http.Response, error) bool { panic("bug") },
	}).Wrap(transportFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}))
	require.NoError(t, err)
	assert.PanicsWithValue(t, "bug", func() { _, _ = (&http.Client{Transport: transport}).Get("http://a.test") })
	assert.EqualValues(t, 1, body.closes.Load())
}
