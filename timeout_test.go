package keel_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	sim "github.com/keel/keel/httptestutil"
)

func requireTimeout(t *testing.T, err error, setting string) {
	t.Helper()
	require.ErrorIs(t, err, keel.ErrTimeout)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "("+setting+")")
	assert.True(t, os.IsTimeout(err))
	assert.True(t, keelError(t, err).RetryableError())
}

func TestTimeoutLimits(t *testing.T) {
	text := sim.OK("0123456789")
	events := text.Header("Content-Type", "Text/Event-Stream; charset=utf-8")
	for name, c := range map[string]struct {
		limits  keel.Timeout
		method  string
		step    http.Handler
		took    time.Duration
		setting string // empty if the call succeeds
	}{
		"total, no headers":          {keel.Timeout{Total: sec}, "GET", sim.Hang(), sec, "Timeout.Total"},
		"total, stalled":             {keel.Timeout{Total: sec}, "GET", sim.StallBody(1, text), sec, "Timeout.Total"},
		"total, dripping":            {keel.Timeout{Total: sec, Idle: 400 * ms}, "GET", sim.DripBody(1, 300*ms, text), sec, "Timeout.Total"},
		"total, late body":           {keel.Timeout{Total: sec}, "GET", sim.LateBody(100*ms, text), 100 * ms, ""},
		"headers":                    {keel.Timeout{Headers: sec, Total: time.Hour}, "GET", sim.Hang(), sec, "Timeout.Headers"},
		"headers, long stream":       {keel.Timeout{Headers: sec}, "GET", sim.DripBody(5, 2*sec, text), 4 * sec, ""},
		"idle":                       {keel.Timeout{Headers: time.Minute, Idle: sec}, "GET", sim.StallBody(1, text), sec, "Timeout.Idle"},
		"idle, late headers":         {keel.Timeout{Idle: sec}, "GET", sim.Delay(time.Hour, text), time.Hour, ""},
		"idle, moving stream":        {keel.Timeout{Idle: sec}, "GET", sim.DripBody(1, 900*ms, text), 9 * sec, ""},
		"patient, GET":               {keel.Timeout{Headers: sec, Patient: time.Minute}, "GET", sim.Hang(), sec, "Timeout.Headers"},
		"patient, POST":              {keel.Timeout{Headers: sec, Patient: time.Minute}, "POST", sim.Hang(), time.Minute, "Timeout.Patient"},
		"patient, events":            {keel.Timeout{Idle: sec, Patient: time.Minute}, "GET", sim.StallBody(1, events), time.Minute, "Timeout.Patient"},
		"patient, other streams":     {keel.Timeout{Idle: sec, Patient: time.Minute}, "POST", sim.StallBody(1, text), sec, "Timeout.Idle"},
		"patient, with idle off":     {keel.Timeout{Headers: sec, Patient: time.Minute}, "GET", sim.LateBody(time.Hour, events), time.Hour, ""},
		"patient, never the harsher": {keel.Timeout{Headers: time.Minute, Patient: sec}, "POST", sim.Hang(), time.Minute, "Timeout.Headers"},
	} {
		t.Run(name, func(t *testing.T) {
			sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
				server := cfg.NewServer(t, c.step)
				for _, ctx := range []context.Context{context.Background(), t.Context()} {
					client, seen := observed(t, server.Transport(), &c.limits)
					got := do(client, request(ctx, c.method, server.URL, nil))
					assert.Equal(t, c.took, got.took)
					if c.setting == "" {
						require.NoError(t, got.err)
						assert.Equal(t, "0123456789", got.body)
					} else {
						requireTimeout(t, got.err, c.setting)
						assert.Equal(t, 1, seen.Count(keel.TimedOut))
					}
				}
			})
		})
	}
}

// In real time, the timer of a long limit is put off at first.
func TestTimeoutOnRealSockets(t *testing.T) {
	for setting, limits := range map[string]keel.Timeout{
		"Timeout.Total": {Total: 100 * ms}, "Timeout.Headers": {Headers: sec}, "Timeout.Idle": {Idle: sec},
	} {
		t.Run(setting, func(t *testing.T) {
			step := sim.Hang()
			if limits.Idle > 0 {
				step = sim.StallBody(1, sim.OK("body"))
			}
			var calls []<-chan outcome
			for _, cfg := range []sim.Config{{}, {HTTP2: true}} {
				server := cfg.NewServer(t, step)
				client := over(t, server.Transport(), &limits)
				for _, ctx := range []context.Context{context.Background(), t.Context()} {
					calls = append(calls, inBackground(func() outcome { return getWith(ctx, client, server.URL) }))
				}
			}
			for _, call := range calls {
				got := <-call
				requireTimeout(t, got.err, setting)
				assert.GreaterOrEqual(t, got.took, limits.Total+limits.Headers+limits.Idle)
			}
		})
	}
}

func TestIdleDoesNotBlameASlowReader(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.StallBody(2, sim.OK("body")))
		resp := open(t.Context(), t, over(t, server.Transport(), &keel.Timeout{Headers: sec, Idle: sec}), server.URL)
		for range 2 {
			time.Sleep(time.Hour)
			_, err := resp.Body.Read(make([]byte, 1))
			require.NoError(t, err)
		}
		time.Sleep(time.Hour)
		began := time.Now()
		for range 2 {
			_, err := resp.Body.Read(make([]byte, 1))
			requireTimeout(t, err, "Timeout.Idle")
		}
		assert.Equal(t, sec, time.Since(began))
	})
}

func TestTimeoutFollowsAnUpload(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.OK("stored"))
		send := func(limits *keel.Timeout, chunks int, finish bool) outcome {
			body, producer := io.Pipe()
			go func() {
				for range chunks {
					time.Sleep(900 * ms)
					_, _ = producer.Write([]byte("chunk"))
				}
				if finish {
					_ = producer.Close()
				}
			}()
			return do(over(t, server.Transport(), limits), request(t.Context(), "PUT", server.URL, body))
		}

		assert.Equal(t, "stored", send(&keel.Timeout{Headers: sec}, 10, true).body)
		got := send(&keel.Timeout{Headers: sec}, 2, false)
		requireTimeout(t, got.err, "Timeout.Headers")
		assert.Equal(t, 2800*ms, got.took)
		got = send(&keel.Timeout{Total: 2 * sec}, 1, false)
		requireTimeout(t, got.err, "Timeout.Total")
		assert.Equal(t, 2*sec, got.took)
	})
}

func TestTimeoutIsNeverMistakenForTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		polite := func(req *http.Request) (*http.Response, error) {
			return &http.Response{ContentLength: -1, Body: io.NopCloser(readerFunc(func([]byte) (int, error) {
				<-req.Context().Done()
				return 0, io.EOF
			}))}, nil
		}
		client := over(t, stubOf(polite), &keel.Timeout{Idle: sec})
		requireTimeout(t, get(client, api).err, "Timeout.Idle")
		cancelled := open(cancelledAfter(t, ms), t, client, api)
		for range 2 {
			_, err := cancelled.Body.Read(make([]byte, 1))
			require.ErrorIs(t, err, context.Canceled)
		}

		late := tracked("too late")
		deaf := func(req *http.Request) (*http.Response, error) {
			time.Sleep(2 * sec)
			return replyWith(200, late)(req)
		}
		requireTimeout(t, get(over(t, stubOf(deaf), &keel.Timeout{Total: sec}), api).err, "Timeout.Total")
		assert.True(t, late.closed.Load())

		resp := open(t.Context(), t, over(t, stubOf(reply(200)), &keel.Timeout{Total: sec}), api)
		_, _ = io.ReadAll(resp.Body)
		time.Sleep(time.Hour)
		_, err := resp.Body.Read(make([]byte, 1))
		assert.Equal(t, io.EOF, err, "nor the end for a timeout")
	})
}

func TestCallersOwnEndIsNotOurTimeout(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Hang(), sim.StallBody(1, sim.OK("body")))
		client, events := observed(t, server.Transport(), &keel.Timeout{Total: time.Minute})
		require.ErrorIs(t, getWith(cancelledAfter(t, sec), client, server.URL).err, context.Canceled)

		resp := open(within(t, sec), t, client, server.URL)
		time.Sleep(time.Hour)
		_, err := io.ReadAll(resp.Body)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, keel.ErrTimeout)
		assert.Zero(t, events.Count(keel.TimedOut))
	})
}

func TestTimeoutsAroundAndInsideRetry(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		for _, attempt := range []*keel.Timeout{{Total: sec}, {Headers: sec}} {
			synctest.Test(t, func(t *testing.T) {
				base := stubOf(hang)
				client, events := observed(t, base, &keel.Timeout{Total: 2500 * ms}, seam, atOnce(10), seam, attempt)
				got := get(client, api)
				requireTimeout(t, got.err, "Timeout.Total")
				require.ErrorContains(t, got.err, "within 2.5s")
				assert.Equal(t, 2500*ms, got.took)
				assert.Equal(t, 3, base.count())
				assert.Equal(t, 3, events.Count(keel.TimedOut))
			})
		}
	})
}

func TestTotalEndsEveryWaitBelowIt(t *testing.T) {
	eachSeam(t, func(t *testing.T, seam keel.Policy) {
		synctest.Test(t, func(t *testing.T) {
			bulkhead := &keel.Bulkhead{Limit: 1, Queue: 1}
			open(t.Context(), t, over(t, stubOf(reply(200)), bulkhead), api)
			for _, below := range []keel.Policy{bulkhead, &keel.Hedge{Delay: 100 * ms}, &keel.Timeout{Idle: time.Hour}} {
				client, events := observed(t, stubOf(hang), &keel.Timeout{Total: sec}, seam, below)
				got := get(client, api)
				requireTimeout(t, got.err, "Timeout.Total")
				assert.Equal(t, sec, got.took)
				assert.Equal(t, 1, events.Count(keel.TimedOut))
			}
		})
	})
}

func TestTimeoutsContextIsAProperOne(t *testing.T) {
	type key struct{}
	synctest.Test(t, func(t *testing.T) {
		for _, parent := range []context.Context{context.Background(), within(t, time.Hour)} {
			var seen []context.Context
			var cancels []context.CancelFunc
			spy := func(next step) *stub {
				return stubOf(func(req *http.Request) (*http.Response, error) {
					ctx := req.Context()
					deadline, _ := ctx.Deadline()
					assert.Equal(t, sec, time.Until(deadline))
					assert.Equal(t, "value", ctx.Value(key{}))
					require.NoError(t, ctx.Err())

					seen = []context.Context{ctx}
					for _, from := range []context.Context{ctx, ctx, ctx, context.WithValue(ctx, key{}, "")} {
						child, cancel := context.WithCancel(from)
						seen, cancels = append(seen, child), append(cancels, cancel)
					}
					_, cancel := context.WithCancel(ctx)
					cancel()
					return next(req)
				})
			}
			for want, next := range map[error]step{context.DeadlineExceeded: hang, context.Canceled: reply(200)} {
				getWith(context.WithValue(parent, key{}, "value"), over(t, spy(next), &keel.Timeout{Total: sec}), api)
				synctest.Wait()
				assert.Equal(t, want, seen[0].Err())
				for _, ctx := range seen {
					<-ctx.Done()
					assert.Equal(t, want, context.Cause(ctx))
				}
			}
			for _, cancel := range cancels {
				cancel()
			}
		}
	})
}

func TestAFinishedCallIsNotKeptByItsTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := over(t, stubOf(reply(200)), &keel.Timeout{Total: time.Hour})
		requests := make([]weak.Pointer[http.Request], 200)
		for i := range requests {
			req := request(context.Background(), "GET", api, nil)
			requests[i] = weak.Make(req)
			require.NoError(t, do(client, req).err)
		}
		runtime.GC()
		kept := 0
		for _, req := range requests {
			if req.Value() != nil {
				kept++
			}
		}
		assert.Less(t, kept, len(requests)/2, "the runtime drops stopped timers lazily, so a few may stay")
	})
}

func TestTimeoutOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := over(t, stubOf(after(time.Hour, reply(200))), &keel.Timeout{Headers: sec, Patient: time.Minute})
		with := func(method string, o keel.Override) outcome {
			return do(client, request(keel.WithOverride(t.Context(), o), method, api, strings.NewReader("x")))
		}
		got := with("POST", keel.Override{Headers: 5 * sec})
		requireTimeout(t, got.err, "Override.Headers")
		assert.Equal(t, 5*sec, got.took)
		assert.Equal(t, sec, with("GET", keel.Override{Total: ms}).took, "the chain sets no total")
		assert.Equal(t, 200, with("GET", keel.Override{Headers: keel.Unlimited}).status)
	})
}

func TestPatientKnowsWhatRetryHoldsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := keel.Standard().Tune(&keel.Retry{MaxAttempts: 1, Idempotent: func(*http.Request) bool { return true }})
		client := over(t, stubOf(hang), chain)
		assert.Equal(t, 10*sec, post(client, api, "search").took)
		assert.Equal(t, 5*time.Minute, do(client, request(t.Context(), "PUT", api, tracked("one shot"))).took)
	})
}

func TestClientTimeoutIsTheCallersDeadline(t *testing.T) {
	sim.EachProtocolInMemory(t, func(t *testing.T, cfg sim.Config) {
		server := cfg.NewServer(t, sim.Hang())
		client, err := keel.NewChain(atOnce(5)).WrapClient(&http.Client{Transport: server.Transport(), Timeout: sec})
		require.NoError(t, err)
		got := get(client, server.URL)
		assert.True(t, os.IsTimeout(got.err))
		assert.Equal(t, sec, got.took)
		assert.Equal(t, 1, server.Count())
	})
}
