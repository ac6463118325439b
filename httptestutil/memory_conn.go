package httptestutil

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// socketBuffer is how much may be written to a memoryConn ahead of its reader.
const socketBuffer = 256 << 10

// memoryConn is one end of a TCP connection held in memory. Unlike [net.Pipe] it
// has buffers, so that both ends may write at once as TLS and HTTP/2 do, and it
// can be half closed and reset. It blocks only on a [sync.Cond], which lets
// virtual time advance.
type memoryConn struct {
	changed *sync.Cond // shared with peer; its lock guards both ends
	peer    *memoryConn
	addr    net.Addr

	inbox                       bytes.Buffer
	closed, writeClosed         bool
	resetOnClose                bool
	readDeadline, writeDeadline time.Time
}

func newMemoryConns(addr net.Addr) (client, server *memoryConn) {
	changed := sync.NewCond(new(sync.Mutex))
	client = &memoryConn{changed: changed, addr: memoryAddr("127.0.0.1:0")}
	server = &memoryConn{changed: changed, addr: addr, peer: client}
	client.peer = server
	return client, server
}

func (c *memoryConn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case passed(c.readDeadline):
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case c.inbox.Len() > 0 || len(p) == 0:
			c.changed.Broadcast()
			return c.inbox.Read(p)
		case c.peer.closed && c.peer.resetOnClose:
			return 0, c.opError("read", os.NewSyscallError("read", syscall.ECONNRESET))
		case c.peer.closed || c.peer.writeClosed:
			return 0, io.EOF
		}
		c.wait(c.readDeadline)
	}
}

func (c *memoryConn) Write(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for written := 0; ; {
		switch {
		case c.closed:
			return written, c.opError("write", net.ErrClosed)
		case passed(c.writeDeadline):
			return written, c.opError("write", os.ErrDeadlineExceeded)
		case c.writeClosed || c.peer.closed:
			return written, c.opError("write", os.NewSyscallError("write", syscall.EPIPE))
		}
		if n := min(len(p)-written, socketBuffer-c.peer.inbox.Len()); n > 0 {
			c.peer.inbox.Write(p[written : written+n])
			written += n
			c.changed.Broadcast()
		}
		if written == len(p) {
			return written, nil
		}
		c.wait(c.writeDeadline)
	}
}

func (c *memoryConn) Close() error      { return c.update(func() { c.closed = true }) }
func (c *memoryConn) CloseWrite() error { return c.update(func() { c.writeClosed = true }) }

// SetLinger with zero makes Close reset the connection, as on a [net.TCPConn].
func (c *memoryConn) SetLinger(seconds int) error {
	return c.update(func() { c.resetOnClose = seconds == 0 })
}

func (c *memoryConn) SetDeadline(t time.Time) error {
	return c.update(func() { c.readDeadline, c.writeDeadline = t, t })
}

func (c *memoryConn) SetReadDeadline(t time.Time) error {
	return c.update(func() { c.readDeadline = t })
}

func (c *memoryConn) SetWriteDeadline(t time.Time) error {
	return c.update(func() { c.writeDeadline = t })
}

func (c *memoryConn) LocalAddr() net.Addr  { return c.addr }
func (c *memoryConn) RemoteAddr() net.Addr { return c.peer.addr }

// update makes a change to an open connection and wakes whoever waits on it.
func (c *memoryConn) update(change func()) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	change()
	c.changed.Broadcast()
	return nil
}

// wait blocks until either end changes or the deadline passes.
func (c *memoryConn) wait(deadline time.Time) {
	if !deadline.IsZero() {
		timer := time.AfterFunc(time.Until(deadline), func() { _ = c.update(func() {}) })
		defer timer.Stop()
	}
	c.changed.Wait()
}

func (c *memoryConn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.addr, Addr: c.peer.addr, Err: err}
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }
