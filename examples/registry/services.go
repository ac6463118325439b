package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// startServices plays the three services on loopback, and returns a transport that
// takes every host there.
func startServices() (base http.RoundTripper, stop func()) {
	services := http.NewServeMux()
	services.Handle("catalog.test/", httptestutil.OK("[]"))
	services.Handle("search.test/", httptestutil.Delay(1500*time.Millisecond, httptestutil.OK("[]")))
	services.Handle("payments.test/", httptestutil.Status(http.StatusServiceUnavailable))
	server := httptest.NewServer(services)

	transport := keel.NewTransport()
	transport.Proxy = nil
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	return transport, server.Close
}
