package httptestutil

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
)

// Server plays a script: the first request meets the first step, the second the
// second, and the last step repeats. With no steps it answers 200. A step is any
// [http.Handler]. All methods are safe for concurrent use.
type Server struct {
	// URL is the base URL, such as http://127.0.0.1:4321, with no trailing slash.
	URL string

	cfg     Config
	network network
	cert    *tls.Certificate // nil without TLS
	client  *http.Client

	mu         sync.Mutex
	idle       sync.Cond // signalled when busy falls
	busy       int       // accept loops, connections and steps still running
	script     http.Handler
	stop       context.CancelFunc // nil while stopped
	closed     bool
	listener   net.Listener
	open       map[net.Conn]struct{}
	accepted   int
	requests   []*Request
	transports []*http.Transport
	panics     []error
}

// Start starts a server outside a test. The caller must call [Server.Close].
func (c Config) Start(steps ...http.Handler) (*Server, error) {
	s := &Server{cfg: c, network: newNetwork(c), script: Sequence(steps...), open: map[net.Conn]struct{}{}}
	s.idle.L = &s.mu
	scheme := "http"
	if c.TLS {
		cert, err := newCertificate()
		if err != nil {
			return nil, fmt.Errorf("httptestutil: making a certificate: %w", err)
		}
		scheme, s.cert = "https", cert
	}
	if err := s.Restart(); err != nil {
		return nil, err
	}
	s.URL = scheme + "://" + s.network.address()
	s.client = &http.Client{Transport: s.Transport()}
	return s, nil
}

// Script replaces the script. The next request meets the first of steps.
func (s *Server) Script(steps ...http.Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = Sequence(steps...)
}

// Stop breaks every connection and refuses new ones until [Server.Restart], as
// a crash would. The record and the place in the script are kept.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopLocked()
}

func (s *Server) stopLocked() {
	if s.stop == nil {
		return
	}
	_ = s.listener.Close()
	for conn := range s.open {
		_ = rawConn(conn).Close()
	}
	// Only now, so that no step can finish its answer on seeing its context end.
	s.stop()
	s.stop = nil
	clear(s.open)
	// Otherwise the next call races the client's noticing that its connection died.
	for _, t := range s.transports {
		t.CloseIdleConnections()
	}
}

// Restart listens again on the same address, stopping first if need be. It fails
// after [Server.Close], or if another program took the port meanwhile.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errors.New("httptestutil: the server is closed")
	}
	s.stopLocked()
	listener, err := s.network.listen()
	if err != nil {
		return fmt.Errorf("httptestutil: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.listener, s.stop = listener, stop
	s.busy++
	go s.serve(ctx, listener)
	return nil
}

// Close stops the server for good and waits for running steps to return, so a
// step that blocks must also watch its request's context. The error reports
// steps that panicked.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stopLocked()
	for s.busy > 0 {
		s.idle.Wait()
	}
	err := errors.Join(s.panics...)
	s.panics = nil
	return err
}

func (s *Server) serve(ctx context.Context, listener net.Listener) {
	defer s.done()
	server := &http.Server{
		Handler:     http.HandlerFunc(s.play),
		Protocols:   s.cfg.protocols(),
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // broken connections are the point
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: s.connOpened,
		ConnState:   s.connChanged,
	}
	// Both return when Stop closes the listener.
	if s.cert == nil {
		_ = server.Serve(listener)
		return
	}
	server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{*s.cert}}
	_ = server.ServeTLS(listener, "", "")
}

type connNumberKey struct{}

func (s *Server) connOpened(ctx context.Context, conn net.Conn) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy++
	s.accepted++
	if ctx.Err() != nil { // accepted just as the server stopped
		_ = rawConn(conn).Close()
	}
	s.open[conn] = struct{}{}
	return context.WithValue(ctx, connNumberKey{}, s.accepted)
}

func (s *Server) connChanged(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		s.mu.Lock()
		delete(s.open, conn)
		s.mu.Unlock()
	}
	// A hijacked connection stays in s.open, for Stop to break.
	if state == http.StateClosed || state == http.StateHijacked {
		s.done()
	}
}

func (s *Server) play(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.busy++
	r = s.record(r)
	script := s.script
	s.mu.Unlock()
	defer s.done()
	defer s.notePanic()

	script.ServeHTTP(w, r)
	if r.ContentLength > 0 && r.ContentLength <= maxRecordedBody && r.Header.Get("Expect") == "" {
		drain(r) // for the record
	}
}

func (s *Server) notePanic() {
	p := recover()
	if p == nil {
		return
	}
	if err, _ := p.(error); !errors.Is(err, http.ErrAbortHandler) {
		s.mu.Lock()
		s.panics = append(s.panics, fmt.Errorf("httptestutil: a step panicked: %v\n%s", p, debug.Stack()))
		s.mu.Unlock()
	}
	panic(http.ErrAbortHandler)
}

func (s *Server) done() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy--
	s.idle.Broadcast()
}

// rawConn returns the connection beneath TLS, which closes with no goodbye.
func rawConn(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}
