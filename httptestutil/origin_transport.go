package httptestutil

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// originTransport acts out a model as [http.Transport] would over HTTP/1.1, with
// no connections.
type originTransport struct {
	start time.Time
	over  <-chan struct{} // closed when the storm is over

	mu       sync.Mutex
	model    model
	arrivals []arrival
}

func (o *originTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	ctx := req.Context()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	addr := memoryAddr(req.URL.Host)
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(addr.String())
	}

	f := o.arrive()
	if !f.refused {
		if err := transmit(req, trace); err != nil {
			return nil, err
		}
	}
	timer := time.NewTimer(max(f.took, quickest))
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-o.over: // ends what a policy sent on its own account
		f = fate{}
	case <-timer.C:
	}

	switch {
	case f.refused:
		return nil, refusedError(addr)
	case f.status == 0:
		return nil, &net.OpError{Op: "read", Net: "tcp", Addr: addr, Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	}
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return f.response(req), nil
}

func (o *originTransport) arrive() fate {
	o.mu.Lock()
	defer o.mu.Unlock()
	at := time.Since(o.start)
	f := o.model(at)
	o.arrivals = append(o.arrivals, arrival{at: at, status: f.status})
	return f
}

// transmit does what a transport does once it has a connection.
func transmit(req *http.Request, trace *httptrace.ClientTrace) (err error) {
	if trace != nil && trace.GotConn != nil {
		conn, _ := newMemoryConns(memoryAddr(req.URL.Host)) // hooks may ask it for its addresses
		trace.GotConn(httptrace.GotConnInfo{Conn: conn})
	}
	if req.Body != nil {
		_, err = io.Copy(io.Discard, req.Body)
	}
	if trace != nil && trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
	return err
}

func (f fate) response(req *http.Request) *http.Response {
	resp := &http.Response{
		Status: strconv.Itoa(f.status) + " " + http.StatusText(f.status), StatusCode: f.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: f.header, Body: http.NoBody, ContentLength: int64(len(f.body)), Request: req,
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if f.body != "" && req.Method != http.MethodHead {
		resp.Body = &originBody{ctx: req.Context(), text: *strings.NewReader(f.body)}
	}
	return resp
}

// originBody, like a real one, cannot be read once its request's context has ended.
type originBody struct {
	ctx  context.Context
	text strings.Reader
}

func (b *originBody) Read(p []byte) (int, error) {
	if b.text.Len() > 0 && b.ctx.Err() != nil {
		return 0, context.Cause(b.ctx)
	}
	return b.text.Read(p)
}

func (*originBody) Close() error { return nil }
