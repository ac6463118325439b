package cache_test

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
)

func TestConcurrentMissesShareOneFetch(t *testing.T) {
	for name, step := range map[string]http.Handler{
		"late headers":          httptestutil.Delay(5*time.Second, ok("body", forAMinute)),
		"slower than its life":  httptestutil.Delay(5*time.Second, ok("body", "Cache-Control: max-age=1")),
		"late body":             httptestutil.LateBody(500*time.Millisecond, ok("body", forAMinute)),
		"slow body with length": httptestutil.DripBody(1, 500*time.Millisecond, ok("body", forAMinute, "Content-Length: 4")),
		"slow body with ETag":   httptestutil.DripBody(1, 500*time.Millisecond, ok("body", forAMinute, `ETag: "a"`)),
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, r *rig) {
				r.Script(step)
				for _, a := range together(100, func(int) answer { return r.get() }) {
					assert.Equal(t, "body", a.body)
				}
				assert.Equal(t, 1, r.Count())
			})
		})
	}
}

func TestASlowDecodedBodyWithALengthIsShared(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var packed strings.Builder
		w := gzip.NewWriter(&packed)
		for range 20 {
			_, _ = io.WriteString(w, "x")
			require.NoError(t, w.Flush())
		}
		require.NoError(t, w.Close())
		// Not DripBody, which says "Connection: close", and so hides that there was a length.
		r.Script(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=60")
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Content-Length", strconv.Itoa(packed.Len()))
			for piece := range slices.Chunk([]byte(packed.String()), 20) {
				time.Sleep(200 * time.Millisecond)
				_, _ = w.Write(piece)
				assert.NoError(t, http.NewResponseController(w).Flush())
			}
		}))
		for _, a := range together(10, func(int) answer { return r.get() }) {
			assert.Equal(t, strings.Repeat("x", 20), a.body)
		}
		assert.Equal(t, 1, r.Count())
	})
}

func TestABurstOnRealSocketsSendsOneRequest(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		for _, store := range []cache.Store{nil, newStore()} {
			r := newRig(t, cfg.NewServer(t, echo("X-Path")), &cache.Policy{Store: store})
			for i := range 20 {
				path := "/" + strconv.Itoa(i)
				for _, a := range together(30, func(int) answer { return r.do("GET", path, "X-Path: "+path) }) {
					assert.Equal(t, path, a.body)
				}
			}
			assert.Equal(t, 20, r.Count())
		}
	})
}

func TestEachVariantInABurstIsFetchedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(httptestutil.Delay(time.Second, echo("X-Shape", "Vary: X-Shape")))
		for i, a := range together(30, func(i int) answer { return r.get("X-Shape: " + strconv.Itoa(i%3)) }) {
			assert.Equal(t, strconv.Itoa(i%3), a.body)
		}
		assert.Equal(t, 3, r.Count())
	})
}

func TestAFetchSurvivesItsFirstCaller(t *testing.T) {
	for name, step := range map[string]http.Handler{
		"before the headers": httptestutil.Delay(500*time.Millisecond, ok("body", forAMinute)),
		"during the body":    httptestutil.LateBody(500*time.Millisecond, ok("body", forAMinute)),
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, r *rig) {
				r.Script(step)
				short, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				long, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				first, impatient, patient := r.start(short), r.start(short), r.start(long)
				assert.ErrorIs(t, (<-first).err, context.DeadlineExceeded)
				assert.ErrorIs(t, (<-impatient).err, context.DeadlineExceeded)
				deadline, _ := short.Deadline()
				assert.Zero(t, time.Since(deadline), "they leave on time")
				assert.Equal(t, "body", (<-patient).body)
				assert.Equal(t, 1, r.Count())
			})
		})
	}
}

func TestAFetchEndsWithItsLastCaller(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		ended := make(chan struct{})
		r.Script(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			<-req.Context().Done()
			close(ended)
		}))
		reason := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		first, second := r.start(ctx), r.start(ctx)
		cancel(reason)
		assert.ErrorIs(t, (<-first).err, reason)
		assert.ErrorIs(t, (<-second).err, reason)
		<-ended
	})
}

func TestClientTimeoutEndsOnlyItsOwnCall(t *testing.T) {
	for _, late := range []func(time.Duration, http.Handler) http.Handler{httptestutil.Delay, httptestutil.LateBody} {
		eachProtocol(t, func(t *testing.T, r *rig) {
			policy := &cache.Policy{}
			r.use(policy)
			r.client.Timeout = 100 * time.Millisecond
			r.Script(late(500*time.Millisecond, ok("body", forAMinute)))
			first := r.start(t.Context())
			assert.Equal(t, "body", newRig(t, r.Server, policy).get().body)
			assert.True(t, os.IsTimeout((<-first).err))
			assert.Equal(t, 1, r.Count())
		})
	}
}

func TestABadFirstResponseDoesNotHoldOthersUp(t *testing.T) {
	const lead = 100 * time.Millisecond
	for name, c := range map[string]struct {
		step   http.Handler
		within time.Duration
	}{
		"no-store":   {httptestutil.StallBody(1, ok("first", "Cache-Control: no-store")), lead},
		"no-cache":   {httptestutil.StallBody(1, ok("first", "Cache-Control: no-cache", `ETag: "a"`)), lead},
		"events":     {httptestutil.StallBody(1, ok("first", forAMinute, "Content-Type: text/event-stream")), lead},
		"too large":  {httptestutil.StallBody(1, ok("first", forAMinute, "Content-Length: 99999999")), lead},
		"503":        {reply(503, "first"), lead},
		"cut":        {httptestutil.CutBody(1, ok("first", forAMinute)), lead},
		"stalled":    {httptestutil.StallBody(1, ok("first", forAMinute)), time.Second},
		"no headers": {httptestutil.Hang(), 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, r *rig) {
				r.Script(httptestutil.Delay(lead, c.step), ok("own"))
				start := time.Now()
				r.start(t.Context())
				for _, a := range together(5, func(int) answer { return r.get() }) {
					assert.Equal(t, "own", a.body)
				}
				assert.LessOrEqual(t, time.Since(start), c.within)
			})
		})
	}
}

func TestAHedgeFromAboveDoesNotJoinTheFetchThatItRaces(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.use(&keel.Hedge{Delay: time.Second}, &cache.Policy{})
		r.Script(httptestutil.Hang(), ok("hedge", forAMinute))
		start := time.Now()
		assert.Equal(t, "hedge", r.get().body)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestCallersStopWaitingForAURLThatIsNeverShared(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(httptestutil.Delay(time.Second, ok("x")))
		for _, want := range []time.Duration{2 * time.Second, time.Second} {
			start := time.Now()
			together(5, func(int) answer { return r.get() })
			assert.Equal(t, want, time.Since(start))
		}

		r.Script(httptestutil.Delay(time.Second, ok("x", forAMinute)))
		r.get()
		time.Sleep(time.Minute)
		together(5, func(int) answer { return r.get() })
		assert.Equal(t, 12, r.Count(), "they share again once it can be stored")
	})
}

func TestALeaderThatNeverReadsHoldsNobodyUp(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		body := strings.Repeat("x", 1<<20)
		r.Script(ok(body, forAMinute))
		resp, err := r.open(t.Context(), "GET", "/")
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Len(t, r.get().body, len(body))
		assert.Equal(t, 1, r.Count())
	})
}

func TestOneFailedFetchLetsAllItsCallersUseTheStaleEntry(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{StaleIfError: time.Hour})
		r.Script(ok("good"), httptestutil.Delay(time.Second, reply(503, "")))
		r.get()
		for _, a := range together(20, func(int) answer { return r.get() }) {
			assert.Equal(t, "good", a.body)
		}
		assert.Equal(t, 2, r.Count())
	})
}

func TestAStaleEntryStandsInForErrorsThatNoRetryWouldMend(t *testing.T) {
	for _, failure := range []error{errors.New("origin is down"), &net.DNSError{IsNotFound: true}} {
		inBubble(t, func(t *testing.T, r *rig) {
			policy := &cache.Policy{StaleIfError: time.Hour}
			r.use(policy)
			r.Script(ok("good"))
			r.get()
			r.use(policy, keel.PolicyFunc(func(*http.Request, http.RoundTripper) (*http.Response, error) {
				time.Sleep(time.Second)
				return nil, failure
			}))
			start := time.Now()
			for _, a := range together(5, func(int) answer { return r.get() }) {
				assert.Equal(t, "good", a.body)
			}
			assert.Equal(t, time.Second, time.Since(start), "one fetch fails for all")

			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			assert.ErrorIs(t, r.try(ctx, "GET", "/").err, context.DeadlineExceeded, "a call that has ended gets no answer")
			time.Sleep(time.Hour)
			assert.ErrorIs(t, r.try(t.Context(), "GET", "/").err, failure)
		})
	}
}

type panicReader struct{}

func (panicReader) Read([]byte) (int, error) { panic("in the body") }

func TestAPanicBelowReachesItsCallerAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var trouble func() (*http.Response, error)
		r.use(&cache.Policy{}, keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.Header.Get("X-Trouble") == "" {
				return next.RoundTrip(req)
			}
			time.Sleep(time.Second)
			return trouble()
		}))
		r.Script(ok("fine", "Cache-Control: max-age=1, stale-while-revalidate=60"))

		trouble = func() (*http.Response, error) { return stubResponse(nil, panicReader{}, -1), nil }
		assert.PanicsWithValue(t, "in the body", func() { r.get("X-Trouble: 1") })

		trouble = func() (*http.Response, error) { runtime.Goexit(); return nil, io.EOF }
		assert.ErrorContains(t, r.try(t.Context(), "GET", "/", "X-Trouble: 1").err, "ended its goroutine")

		trouble = func() (*http.Response, error) { panic("below") }
		go assert.PanicsWithValue(t, "below", func() { r.get("X-Trouble: 1") })
		synctest.Wait()
		assert.Equal(t, "fine", r.get().body)

		time.Sleep(2 * time.Second)
		assert.Equal(t, "fine", r.get("X-Trouble: 1").body)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"panic"}, r.reasons(cache.RefreshFailed))
	})
}
