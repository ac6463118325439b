package httptestutil

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

// memoryDomain is under a top-level name that is reserved for tests (RFC 6761).
const memoryDomain = ".memory.test"

// A network is the one address of a Server, which outlives its listeners.
type network interface {
	listen() (net.Listener, error)
	dial(context.Context) (net.Conn, error)
	address() string // valid after the first listen
}

func newNetwork(c Config) network {
	if c.InMemory {
		return &memoryNetwork{addr: memoryAddr(fmt.Sprintf("%012x%s:8000", rand.Uint64N(1<<48), memoryDomain))}
	}
	return &loopback{}
}

type loopback struct{ addr string }

func (n *loopback) address() string { return n.addr }

func (n *loopback) listen() (net.Listener, error) {
	var config net.ListenConfig
	if n.addr != "" {
		return config.Listen(context.Background(), "tcp", n.addr)
	}
	listener, err := config.Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err == nil {
		n.addr = listener.Addr().String()
	}
	return listener, err
}

func (n *loopback) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", n.addr)
}

type memoryNetwork struct {
	addr     memoryAddr
	listener atomic.Pointer[memoryListener]
}

func (n *memoryNetwork) address() string { return n.addr.String() }

func (n *memoryNetwork) listen() (net.Listener, error) {
	listener := &memoryListener{addr: n.addr, conns: make(chan net.Conn), closed: make(chan struct{})}
	n.listener.Store(listener)
	return listener, nil
}

func (n *memoryNetwork) dial(ctx context.Context) (net.Conn, error) {
	listener := n.listener.Load()
	client, server := newMemoryConns(n.addr)
	select {
	case listener.conns <- server:
		return client, nil
	case <-listener.closed:
		return nil, refusedError(n.addr)
	case <-ctx.Done():
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: n.addr, Err: ctx.Err()}
	}
}

type memoryListener struct {
	addr   memoryAddr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *memoryListener) Addr() net.Addr { return l.addr }

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

type memoryAddr string

func (memoryAddr) Network() string  { return "tcp" }
func (a memoryAddr) String() string { return string(a) }

// refusedError is what package net returns when nothing listens at addr.
func refusedError(addr net.Addr) error {
	return &net.OpError{Op: "dial", Net: "tcp", Addr: addr, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
}
