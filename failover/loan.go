package failover

import (
	"io"
	"net/http"
	"sync"
)

// A loan is a body that cannot be rewound, lent to one attempt. A policy that
// refuses a request closes its body; the loan puts that off for as long as nothing
// has been read, so that an upload too can skip an open circuit.
type loan struct {
	src io.ReadCloser

	mu     sync.Mutex
	given  bool // src belongs to the attempt for good
	closed bool
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	closed := l.closed
	l.given = l.given || !closed
	l.mu.Unlock()
	if closed {
		return 0, http.ErrBodyReadAfterClose
	}
	return l.src.Read(p)
}

func (l *loan) Close() error {
	l.mu.Lock()
	due := l.given && !l.closed
	l.closed = true
	l.mu.Unlock()
	if due {
		return l.src.Close()
	}
	return nil
}

// settle takes the body back if that is wanted and nothing has been read, and
// reports whether it did. Otherwise the attempt keeps it.
func (l *loan) settle(wanted bool) (returned bool) {
	l.mu.Lock()
	returned = wanted && !l.given
	overdue := !wanted && !l.given && l.closed
	l.given, l.closed = !returned, l.closed || returned
	l.mu.Unlock()
	if overdue {
		_ = l.src.Close()
	}
	return returned
}
