package httptestutil

import (
	"net/http"
	"testing"
	"testing/synctest"
)

// Config says what kind of [Server] to start. The zero value is plain HTTP/1.1
// on a loopback port.
type Config struct {
	// HTTP2 makes the server speak HTTP/2 and nothing else. False means HTTP/1.1.
	HTTP2 bool
	// TLS serves https with a fresh certificate that only [Server.Transport]
	// trusts. False means plain http.
	TLS bool
	// InMemory replaces sockets with buffers, so that the server can run inside
	// a [synctest] bubble. False means loopback.
	InMemory bool
}

// NewServer starts a plain HTTP/1.1 server on loopback that plays steps, and
// closes it when the test ends.
func NewServer(tb testing.TB, steps ...http.Handler) *Server {
	tb.Helper()
	return Config{}.NewServer(tb, steps...)
}

// NewServer starts a server that plays steps, and closes it when the test ends.
// A step that panics, other than with [http.ErrAbortHandler], fails the test.
func (c Config) NewServer(tb testing.TB, steps ...http.Handler) *Server {
	tb.Helper()
	s, err := c.Start(steps...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := s.Close(); err != nil {
			tb.Error(err)
		}
	})
	return s
}

// EachProtocol runs test as two subtests, HTTP1 and HTTP2, each with the Config
// of a loopback server for that protocol.
func EachProtocol(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Helper()
	t.Run("HTTP1", func(t *testing.T) { test(t, Config{}) })
	t.Run("HTTP2", func(t *testing.T) { test(t, Config{HTTP2: true}) })
}

// EachProtocolInMemory is [EachProtocol] in virtual time: each subtest runs in
// its own [synctest] bubble, with the Config of an in-memory server.
func EachProtocolInMemory(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Helper()
	EachProtocol(t, func(t *testing.T, cfg Config) {
		cfg.InMemory = true
		synctest.Test(t, func(t *testing.T) { test(t, cfg) })
	})
}

func (c Config) protocols() *http.Protocols {
	var p http.Protocols
	p.SetHTTP1(!c.HTTP2)
	p.SetHTTP2(c.HTTP2 && c.TLS)
	p.SetUnencryptedHTTP2(c.HTTP2 && !c.TLS)
	return &p
}
