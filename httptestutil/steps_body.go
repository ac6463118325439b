package httptestutil

import (
	"math"
	"net/http"
	"time"
)

// CutBody returns a step that sends the headers of next and at most n bytes of
// its body, and then drops the connection, or resets the HTTP/2 stream.
func CutBody(n int, next http.Handler) http.Handler { return breakBody(n, next, drop) }

// StallBody returns a step that sends the headers of next and at most n bytes of
// its body, and then hangs.
func StallBody(n int, next http.Handler) http.Handler { return breakBody(n, next, hang) }

// LateBody returns a step that sends the headers of next at once, and its body
// d later.
func LateBody(d time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(pace(w, r, 0, func() int {
			pause(r, d)
			return math.MaxInt
		}), r)
	})
}

// DripBody returns a step that sends the headers of next at once, and then size
// bytes of its body, at least one, after each interval.
func DripBody(size int, interval time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(pace(w, r, 0, func() int {
			pause(r, interval)
			return max(size, 1)
		}), r)
	})
}

// breakBody calls abort, which does not return, in place of sending byte n of
// the body or its end.
func breakBody(n int, next http.Handler, abort func(*http.Request)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paced := pace(w, r, n, func() int {
			abort(r)
			return 0
		})
		next.ServeHTTP(paced, r)
		paced.Flush()
		abort(r)
	})
}

// pacedWriter passes on the bytes that it is allowed to, then flushes and asks
// refill for a new allowance.
type pacedWriter struct {
	http.ResponseWriter
	allowed int
	refill  func() int
}

func pace(w http.ResponseWriter, r *http.Request, allowed int, refill func() int) *pacedWriter {
	// A client that closes an HTTP/1.1 body during a Read waits on a mutex to drain it,
	// which stops a bubble's clock. It drains no connection that is to close.
	_, inMemory := r.Context().Value(http.LocalAddrContextKey).(memoryAddr)
	if inMemory && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	return &pacedWriter{w, allowed, refill}
}

func (w *pacedWriter) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		if w.allowed <= 0 {
			w.Flush()
			w.allowed = w.refill()
		}
		n, err := w.ResponseWriter.Write(p[written:][:min(w.allowed, len(p)-written)])
		written += n
		w.allowed -= n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *pacedWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
