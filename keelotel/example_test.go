package keelotel_test

import (
	"log"
	"net/http"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/keel/keel"
	"github.com/keel/keel/keelotel"
)

func Example() {
	observer, err := keelotel.New(keelotel.Options{}) // on the global MeterProvider
	if err != nil {
		log.Fatal(err)
	}
	client, err := keel.Standard().Observe(observer).Client()
	if err != nil {
		log.Fatal(err)
	}
	client.CloseIdleConnections()
	// Output:
}

func ExampleCountResends() {
	traced := keel.Middleware(func(next http.RoundTripper) http.RoundTripper { return otelhttp.NewTransport(next) })
	chain := keel.Standard().Inside(traced, keelotel.CountResends())
	if _, err := chain.Client(); err != nil {
		log.Fatal(err)
	}
	// Output:
}
