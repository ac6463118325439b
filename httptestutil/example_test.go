package httptestutil_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"testing"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// Outside a test, start a server with Config.Start and close it yourself.
func ExampleConfig_Start() {
	srv, err := httptestutil.Config{HTTP2: true, TLS: true}.Start(
		httptestutil.Status(http.StatusServiceUnavailable),
		httptestutil.CutBody(3, httptestutil.OK("hello")),
		httptestutil.OK("hello"),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = srv.Close() }()

	for range 4 {
		resp, err := srv.Client().Get(srv.URL)
		if err != nil {
			fmt.Println(err)
			return
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		fmt.Printf("%d %q, cut: %t\n", resp.StatusCode, body, err != nil)
	}
	fmt.Println(srv.Count(), "requests on", srv.Connections(), "connection")
	// Output:
	// 503 "", cut: false
	// 200 "hel", cut: true
	// 200 "hello", cut: false
	// 200 "hello", cut: false
	// 4 requests on 1 connection
}

func ExampleQuota_Guard() {
	quota := httptestutil.Quota{Limit: 2, Window: time.Hour, Headers: true}
	srv, err := httptestutil.Config{}.Start(quota.Guard(httptestutil.OK("hello")))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = srv.Close() }()

	for range 3 {
		if resp, err := srv.Client().Get(srv.URL); err == nil {
			resp.Body.Close()
			fmt.Println(resp.StatusCode, resp.Header.Get("X-RateLimit-Remaining"))
		}
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleRecorder() {
	srv, err := httptestutil.Config{}.Start(httptestutil.Status(http.StatusBadGateway), httptestutil.OK("hello"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = srv.Close() }()

	var events httptestutil.Recorder
	client, err := keel.Standard().Observe(events.Observe).WrapClient(srv.Client())
	if err != nil {
		fmt.Println(err)
		return
	}
	if resp, err := client.Get(srv.URL); err == nil {
		resp.Body.Close()
	}
	for _, e := range events.Events(keel.AttemptDone) {
		fmt.Println(e.Attempt, e.Status)
	}
	// Output:
	// 1 502
	// 2 200
}

// In a test, use Storm.Run, which plays minutes of traffic in virtual time.
func ExampleStorm_Play() {
	storm := httptestutil.Storm{
		Traffic: httptestutil.ClosedLoop(1, 10),
		Origin:  httptestutil.Origin{}.With(httptestutil.Enforce(httptestutil.Quota{Limit: 8, Window: time.Hour})),
	}
	report, err := storm.Play(context.Background(), keel.NewChain())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.FailureRate(), report.Load(), report.Statuses)
	// Output: 0.2 1 map[200:8 429:2]
}

// The examples below need a *testing.T, so they are tests.

func TestClientRidesOutABusyServer(t *testing.T) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t,
			httptestutil.Status(503).Header("Retry-After", "5"),
			httptestutil.OK("hello"),
		)
		client, err := keel.Standard().WrapClient(srv.Client())
		if err != nil {
			t.Fatal(err)
		}

		resp, err := client.Get(srv.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()

		got := srv.Requests()
		if len(got) != 2 || got[1].Time.Sub(got[0].Time) < 5*time.Second {
			t.Errorf("want two requests, 5s apart; got %v", got)
		}
	})
}

func TestChainShieldsAnOriginThatIsDown(t *testing.T) {
	const from, to = 20 * time.Second, 80 * time.Second
	storm := httptestutil.Storm{
		Traffic: httptestutil.Poisson(200, 100*time.Second),
		Origin: httptestutil.LogNormal(20*time.Millisecond, 0.3).With(
			httptestutil.Answer(httptestutil.Status(503)).During(from, to),
		),
	}
	report := storm.Run(t, keel.Standard())

	if outage := report.Window(from, to); outage.Load() > 0.1 {
		t.Errorf("too much load in the outage: %v", outage)
	}
	if after := report.Window(to+10*time.Second, report.Duration); after.Failures > 0 {
		t.Errorf("still failing 10s later: %v", after)
	}
}

func TestUserAgentPolicyKeepsTheContract(t *testing.T) {
	httptestutil.CheckPolicy(t, func(string) keel.Policy {
		return keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("User-Agent", "shop/1.0")
			return next.RoundTrip(req)
		})
	})
}
