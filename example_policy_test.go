package keel_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

var errMaintenance = errors.New("writes are paused for maintenance")

// ReadOnly turns writes away while it is on.
type ReadOnly struct{ On atomic.Bool }

func (p *ReadOnly) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	events := keel.NewReporter(next, "readonly", "")
	return keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodGet || !p.On.Load() {
			return next.RoundTrip(req)
		}
		if req.Body != nil {
			_ = req.Body.Close() // every path that does not pass the request on must
		}
		events.Report(req, keel.Event{Kind: keel.Refused, Reason: "maintenance"})
		return nil, errMaintenance
	}).Wrap(next)
}

func TestReadOnlyKeepsTheContract(t *testing.T) {
	httptestutil.CheckPolicy(t, func(string) keel.Policy { return new(ReadOnly) })
}

func ExamplePolicy() {
	readOnly := new(ReadOnly)
	client, err := keel.Standard().Outside(readOnly).Client()
	if err != nil {
		log.Fatal(err)
	}

	readOnly.On.Store(true)
	_, err = client.Post("http://127.0.0.1/orders", "", nil)
	fmt.Println(errors.Is(err, errMaintenance))
	// Output: true
}

func ExamplePolicyFunc() {
	userAgent := keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		req = req.Clone(req.Context()) // the caller's request is never changed
		req.Header.Set("User-Agent", "orders/1.0")
		return next.RoundTrip(req)
	})
	client, err := keel.Standard().Inside(userAgent).Client()
	if err != nil {
		log.Fatal(err)
	}

	url, stop := serve(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.UserAgent()) }))
	defer stop()
	show(client.Get(url))
	// Output: 200 "orders/1.0", attempt 1
}
