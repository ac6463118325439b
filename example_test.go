package keel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// serve starts a server on loopback that plays steps in turn.
func serve(steps ...http.Handler) (url string, stop func()) {
	server, err := httptestutil.Config{}.Start(steps...)
	if err != nil {
		log.Fatal(err)
	}
	return server.URL, func() { _ = server.Close() }
}

// show prints how a call went.
func show(resp *http.Response, err error) {
	if e, ok := errors.AsType[*keel.Error](err); ok {
		fmt.Println("error:", e.Err)
		return
	} else if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Printf("%d %q, attempt %d\n", resp.StatusCode, body, keel.Attempt(resp.Request))
}

func Example() {
	url, stop := serve(httptestutil.Status(503), httptestutil.OK("hello"))
	defer stop()

	client := keel.NewClient() // an *http.Client that retries what is safe, breaks circuits and times out
	resp, err := client.Get(url)

	show(resp, err)
	// Output: 200 "hello", attempt 2
}

func ExampleNewChain() {
	url, stop := serve(httptestutil.Status(503))
	defer stop()

	client, err := keel.NewChain( // the first policy is the outermost
		&keel.Fallback{Respond: keel.Static(200, "application/json", `[]`)},
		&keel.Timeout{Total: 5 * time.Second},
		&keel.Retry{MaxAttempts: 2},
		&keel.Breaker{ConsecutiveFailures: 4, BreakFor: 3 * time.Second},
		&keel.Timeout{Headers: time.Second}, // inside Retry, so for each attempt
	).Client()
	if err != nil {
		panic(err)
	}

	show(client.Get(url))
	// Output: 200 "[]", attempt 2
}

func ExampleChain_Tune() {
	chain := keel.Standard().
		Tune(&keel.Retry{MaxAttempts: 3}).
		Outside(&keel.Timeout{Total: time.Minute}).
		Inside(&keel.Bulkhead{Adaptive: true})
	fmt.Println(chain)
	// Output:
	// Timeout{Total: 1m0s}
	// Retry{MaxAttempts: 3, Delay: 40ms, Multiplier: 4, MaxDelay: 30s, MaxElapsed: 30s, Budget: {Ratio: 0.2, PerSecond: 10}}
	// Breaker{ConsecutiveFailures: 20, FailureRatio: 0.5, MinCalls: 50, Window: 30s, BreakFor: 1s, Probes: 1, Hold: 5s}
	// Timeout{Headers: 10s, Idle: 1m0s, Patient: 5m0s}
	// Bulkhead{Adaptive: true}
}

func ExampleRetry() {
	url, stop := serve(httptestutil.Status(503), httptestutil.Status(503), httptestutil.OK("paid"))
	defer stop()

	client, err := keel.NewChain(&keel.Retry{MaxAttempts: 3, Delay: 50 * time.Millisecond}).Client()
	if err != nil {
		panic(err)
	}

	req, _ := http.NewRequest(http.MethodPost, url, strings.NewReader("amount=10"))
	show(client.Do(req)) // it may have been processed, so it is not sent again

	req, _ = http.NewRequest(http.MethodPost, url, strings.NewReader("amount=10"))
	req.Header.Set("Idempotency-Key", "order-1234") // now the server can tell a repeat
	show(client.Do(req))
	// Output:
	// 503 "", attempt 1
	// 200 "paid", attempt 2
}

func ExamplePeek() {
	url, stop := serve(httptestutil.Status(400).Body(`{"code":"Throttled"}`), httptestutil.OK("fine"))
	defer stop()

	retry := &keel.Retry{When: func(req *http.Request, resp *http.Response, err error) bool {
		return keel.Transient(req, resp, err) ||
			err == nil && resp.StatusCode == http.StatusBadRequest && strings.Contains(string(keel.Peek(resp, 512)), "Throttled")
	}}

	client, err := keel.NewChain(retry).Client()
	if err != nil {
		panic(err)
	}
	show(client.Get(url))
	// Output: 200 "fine", attempt 2
}

func ExampleBreaker() {
	url, stop := serve(httptestutil.Status(500), httptestutil.Status(500), httptestutil.OK("back"))
	defer stop()

	breaker := &keel.Breaker{ConsecutiveFailures: 2, BreakFor: 30 * time.Second}
	client, err := keel.NewChain(breaker).Client()
	if err != nil {
		panic(err)
	}

	for range 3 {
		show(client.Get(url))
	}
	breaker.Reset(url)
	show(client.Get(url))
	// Output:
	// 500 "", attempt 1
	// 500 "", attempt 1
	// error: circuit open
	// 200 "back", attempt 1
}

func ExampleTimeout() {
	url, stop := serve(httptestutil.Hang(), httptestutil.OK("hello"))
	defer stop()

	client, err := keel.NewChain(
		&keel.Timeout{Total: 10 * time.Second}, // the whole call, to the body's last byte
		&keel.Retry{},
		&keel.Timeout{Headers: 500 * time.Millisecond, Idle: 5 * time.Second}, // each attempt
	).Client()
	if err != nil {
		panic(err)
	}

	show(client.Get(url))
	// Output: 200 "hello", attempt 2
}

func ExampleWithOverride() {
	url, stop := serve(httptestutil.Hang())
	defer stop()
	client, ctx := keel.NewClient(), context.Background()

	ctx = keel.WithOverride(ctx, keel.Override{MaxAttempts: 1, Headers: 50 * time.Millisecond})
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)

	show(client.Do(req))
	// Output: error: timeout
}

func ExampleBulkhead() {
	url, stop := serve(httptestutil.OK("a stream"))
	defer stop()

	client, err := keel.NewChain(&keel.Bulkhead{Limit: 1, Queue: 10, MaxWait: 20 * time.Millisecond}).Client()
	if err != nil {
		panic(err)
	}

	first, err := client.Get(url) // holds the slot until its body ends
	show(client.Get(url))
	show(first, err)
	// Output:
	// error: bulkhead full
	// 200 "a stream", attempt 1
}

func ExampleRateLimit() {
	url, stop := serve(httptestutil.OK("the last one").Header("RateLimit", `"hourly";r=0;t=1800`))
	defer stop()

	client, err := keel.NewChain(
		&keel.Retry{},
		&keel.RateLimit{PerSecond: 50, FollowServer: true}, // inside Retry, so that retries are paced too
	).Client()
	if err != nil {
		panic(err)
	}

	show(client.Get(url))
	_, err = client.Get(url)
	if e, ok := errors.AsType[*keel.Error](err); ok && keel.IsRefusal(err) {
		fmt.Println(e.Policy, "says to come back in", e.RetryAfter.Round(time.Minute))
	}
	// Output:
	// 200 "the last one", attempt 1
	// ratelimit says to come back in 30m0s
}

func ExampleHedge() {
	url, stop := serve(httptestutil.Hang(), httptestutil.OK("quick"))
	defer stop()

	client, err := keel.NewChain(&keel.Hedge{Delay: 200 * time.Millisecond, MaxAttempts: 2}).Client()
	if err != nil {
		panic(err)
	}

	show(client.Get(url))
	// Output: 200 "quick", attempt 2
}

func ExampleFallback() {
	url, stop := serve(httptestutil.Status(503))
	defer stop()

	client, err := keel.NewChain(&keel.Fallback{Respond: keel.Static(200, "application/json", `[]`)}).Client()
	if err != nil {
		panic(err)
	}

	show(client.Get(url))
	show(client.Post(url, "", nil)) // a failed write never looks done
	// Output:
	// 200 "[]", attempt 1
	// 503 "", attempt 1
}

func ExampleLog() {
	client, err := keel.Standard().Observe(keel.Log(slog.Default())).Client()
	if err != nil {
		log.Fatal(err)
	}
	_ = client
}

func ExampleWithObserver() {
	url, stop := serve(httptestutil.Status(503), httptestutil.OK("hello"))
	defer stop()
	client, ctx := keel.NewClient(), context.Background()

	ctx = keel.WithObserver(ctx, func(_ context.Context, e keel.Event) {
		fmt.Println(e.Kind, e.Attempt, e.Status)
	})

	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	show(client.Do(req))
	// Output:
	// attempt_done 1 503
	// retry_scheduled 1 503
	// attempt_done 2 200
	// call_done 2 200
	// 200 "hello", attempt 2
}

func ExampleRegistry() {
	registry, err := keel.NewRegistry(nil, keel.Routes{
		"*":               keel.Standard(),
		"*.example.com":   keel.Standard().Inside(&keel.Bulkhead{Limit: 20}),
		"api.example.com": keel.NewChain(&keel.Timeout{Total: 2 * time.Second}),
		"payments":        keel.Standard().Tune(&keel.Retry{MaxAttempts: 2}),
	})
	if err != nil {
		log.Fatal(err)
	}
	client := registry.Client()                 // picks a route by each request's host
	payments, err := registry.Named("payments") // always that route
	if err != nil {
		log.Fatal(err)
	}
	_, _ = client, payments

	for _, status := range registry.Status() {
		fmt.Println(status.Route, len(status.Policies))
	}
	// Output:
	// * 3
	// *.example.com 4
	// api.example.com 1
	// payments 3
}
