package call

import (
	"context"
	"sync"
	"sync/atomic"
)

// How a Lifetime stands.
const (
	running uint32 = iota
	finished
	expired
)

// A Lifetime is a context that can be ended as finished or as expired, and that
// its owner embeds.
//
// Under a parent that can end, it is a standard cancel context. Under one that
// cannot, there is nothing to propagate, and it is its own channel and AfterFunc
// method, which net/http attaches to at half the cost. A value context on top
// hides that method, and the context package then uses a goroutine until the
// call ends.
type Lifetime struct {
	context.Context
	cancel context.CancelCauseFunc // nil under a parent that cannot end
	done   chan struct{}           // nil under one that can

	mu     sync.Mutex
	first  func()    // for AfterFunc
	others *[]func() // for AfterFunc, which is rarely called twice
	hooked bool      // first has been given out
	state  atomic.Uint32
}

// Begin makes l a child of parent.
func (l *Lifetime) Begin(parent context.Context) {
	if parent.Done() == nil {
		l.Context, l.done = parent, make(chan struct{})
	} else {
		l.Context, l.cancel = context.WithCancelCause(parent)
	}
}

// Cancel ends l.
func (l *Lifetime) Cancel() { l.end(finished) }

// end ends l as finished or expired, and reports whether it was the first to.
func (l *Lifetime) end(how uint32) bool {
	if l.state.Load() != running || !l.state.CompareAndSwap(running, how) {
		return false
	}
	if l.cancel != nil {
		l.cancel(l.reason())
		return true
	}

	close(l.done)
	l.mu.Lock()
	first, others := l.first, l.others
	l.first, l.others = nil, nil
	l.mu.Unlock()
	if first != nil {
		first()
	}
	if others != nil {
		for _, f := range *others {
			if f != nil {
				f()
			}
		}
	}
	return true
}

func (l *Lifetime) reason() error {
	switch l.state.Load() {
	case finished:
		return context.Canceled
	case expired:
		return context.DeadlineExceeded
	}
	return nil
}

// Done implements context.Context.
func (l *Lifetime) Done() <-chan struct{} {
	if l.cancel != nil {
		return l.Context.Done()
	}
	return l.done
}

// Err tells a timeout from a cancellation, as a context with a deadline would.
func (l *Lifetime) Err() error {
	if l.cancel != nil {
		if err := l.Context.Err(); err == nil || l.state.Load() != expired {
			return err
		}
	}
	return l.reason()
}

// AfterFunc is for the context package, whose f is quick and does not block.
func (l *Lifetime) AfterFunc(f func()) (stop func() bool) {
	if l.cancel != nil {
		return context.AfterFunc(l.Context, f)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.state.Load() != running:
		go f()
		return func() bool { return false }
	case !l.hooked:
		l.first, l.hooked = f, true
		return l.stopFirst
	case l.others == nil:
		l.others = new([]func())
	}
	i := len(*l.others)
	*l.others = append(*l.others, f)
	return func() (stopped bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.others != nil {
			stopped, (*l.others)[i] = (*l.others)[i] != nil, nil
		}
		return stopped
	}
}

func (l *Lifetime) stopFirst() (stopped bool) {
	l.mu.Lock()
	stopped, l.first = l.first != nil, nil
	l.mu.Unlock()
	return stopped
}
