package httptestutil

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Reply is a step that sends a fixed response. Its methods return changed copies.
type Reply struct {
	status int
	header [][2]string
	body   string
}

// Status returns a step that answers with code and no body.
func Status(code int) Reply { return Reply{status: code} }

// OK returns a step that answers 200 with body.
func OK(body string) Reply { return Status(http.StatusOK).Body(body) }

// Header adds a header field.
func (r Reply) Header(name, value string) Reply {
	r.header = append(slices.Clip(r.header), [2]string{name, value})
	return r
}

// Trailer adds a trailer field, which the headers do not announce.
func (r Reply) Trailer(name, value string) Reply { return r.Header(http.TrailerPrefix+name, value) }

// Body sets the body.
func (r Reply) Body(body string) Reply {
	r.body = body
	return r
}

// ServeHTTP reads the request's body to its end and sends the reply.
func (r Reply) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	drain(req)
	for _, field := range r.header {
		w.Header().Add(field[0], field[1])
	}
	if r.status != 0 {
		w.WriteHeader(r.status)
	}
	_, _ = io.WriteString(w, r.body)
}

// Sequence returns a step that is a script of its own: each request meets the
// next of steps, and the last one repeats. With an [http.ServeMux] it gives each
// route its script.
func Sequence(steps ...http.Handler) http.Handler {
	if len(steps) == 0 {
		return OK("")
	}
	steps = slices.Clone(steps)
	var played atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		steps[min(played.Add(1), int64(len(steps)))-1].ServeHTTP(w, r)
	})
}

// Flaky returns a step that plays bad for a share of requests, from 0 to 1, and
// good for the rest. The same seed gives the same order.
func Flaky(share float64, seed uint64, bad, good http.Handler) http.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		step := good
		mu.Lock()
		if random.Float64() < share {
			step = bad
		}
		mu.Unlock()
		step.ServeHTTP(w, r)
	})
}

// Delay returns a step that waits for d and then plays next, unless the client
// has gone by then.
func Delay(d time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pause(r, d)
		next.ServeHTTP(w, r)
	})
}

// Hang returns a step that reads the request and never answers.
func Hang() http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { hang(r) })
}

// Drop returns a step that reads the request and ends it with no answer: it
// closes an HTTP/1.1 connection, and resets an HTTP/2 stream.
func Drop() http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { drop(r) })
}

// Reset is like [Drop], but ends an HTTP/1.1 connection with a TCP reset.
func Reset() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		drain(r)
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			conn = rawConn(conn)
			if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
				_ = tcp.SetLinger(0)
			}
			_ = conn.Close()
		}
		panic(http.ErrAbortHandler)
	})
}

// Upgrade returns a step that answers 101, switching to the protocol that the
// request names, and then echoes what it reads. HTTP/2 has no upgrades, so there
// it answers 505.
func Upgrade() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
			return
		}
		switching := http.Response{
			StatusCode: http.StatusSwitchingProtocols, ProtoMajor: 1, ProtoMinor: 1,
			Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": r.Header["Upgrade"]},
		}
		if switching.Write(conn) == nil {
			_, _ = io.Copy(conn, buffered.Reader)
		}
		_ = conn.Close()
	})
}

// drain reads the request's body to its end. Until then, an HTTP/1.1 server does
// not notice that its client has gone.
func drain(r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }

func drop(r *http.Request) {
	drain(r)
	panic(http.ErrAbortHandler)
}

// hang blocks until the client goes or the server stops, and aborts the handler,
// so that a client that is slow to go never sees a clean end.
func hang(r *http.Request) {
	drain(r)
	<-r.Context().Done()
	panic(http.ErrAbortHandler)
}

// pause waits for d, and aborts the handler if the request ends first.
func pause(r *http.Request, d time.Duration) {
	if !sleep(r.Context(), d) {
		panic(http.ErrAbortHandler)
	}
}

// sleep waits for d and reports whether ctx lasted that long.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
