package keelredis

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	callPatience       = 40 * time.Millisecond  // for a round trip that a call waits for
	backgroundPatience = 250 * time.Millisecond // for one that none does

	// These bound the goroutines that a frozen Redis can hold.
	maxCommands, maxProbes = 256, 4

	probeEvery   = 100 * time.Millisecond
	probeTimeout = 2 * time.Second // time enough to connect, so that the next probe is quick
)

var errSlow = errors.New("no answer in time")

// A link runs commands within a time, and runs none while Redis is in trouble.
//
// By default go-redis does not let a context interrupt a read or a write, so each
// command has a goroutine that its caller can walk away from.
type link struct {
	commands chan struct{} // holds a value for each that is running
	probe    func(context.Context, slot) error
	trouble  atomic.Pointer[trouble] // nil while all is well

	mu        sync.Mutex
	probes    int // running
	nextProbe time.Time
}

// trouble lasts from a command's failure to a probe's success.
type trouble struct {
	err  error
	slot slot // probes go where the failure was, which matters in a cluster
}

func newLink(probe func(context.Context, slot) error) *link {
	return &link{commands: make(chan struct{}, maxCommands), probe: probe}
}

// ask runs command, which uses keys in slot, and waits for it for at most patience.
func ask[T any](ctx context.Context, l *link, in slot, patience time.Duration, command func(context.Context) (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if t := l.trouble.Load(); t != nil {
		l.startProbe(t)
		return none, t.err
	}

	// The command has its time whether or not the caller stays: one who leaves says
	// nothing about Redis, and must not keep us from learning about it either.
	running, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	stopClock := context.AfterFunc(running, func() { _ = l.fail(in, errSlow) })
	finish := func() { stopClock(); cancel() }
	select {
	case l.commands <- struct{}{}:
	case <-running.Done():
		return none, l.fail(in, errSlow)
	case <-ctx.Done():
		finish()
		return none, ctx.Err()
	}

	type answer struct {
		value T
		err   error
	}
	answered := make(chan answer, 1)
	go func() {
		defer func() { <-l.commands }()
		value, err := command(running)
		if running.Err() != nil { // old news, which must not begin new trouble
			return
		}
		if err != nil {
			err = l.fail(in, err)
		}
		answered <- answer{value, err}
		finish()
	}()

	select {
	case a := <-answered:
		return a.value, a.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-running.Done():
	}
	select {
	case a := <-answered:
		return a.value, a.err
	default:
		return none, l.fail(in, errSlow)
	}
}

// fail notes that Redis is in trouble, and returns the error to give for it.
func (l *link) fail(in slot, err error) error {
	err = fmt.Errorf("keelredis: %w", err)
	l.trouble.CompareAndSwap(nil, &trouble{err: err, slot: in})
	return err
}

// startProbe starts one if it is due, and returns a channel that is closed at its end.
func (l *link) startProbe(t *trouble) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.probes == maxProbes || now.Before(l.nextProbe) {
		return nil
	}
	// Each that is stuck puts the next off for longer, so that a short freeze does not use up all.
	l.nextProbe = now.Add(probeEvery << (2 * l.probes))
	l.probes++
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.test(t)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.probes, l.nextProbe = l.probes-1, now.Add(probeEvery)
	}()
	return done
}

// test ends t if Redis answers as quickly as a call needs it to.
func (l *link) test(t *trouble) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	began := time.Now()
	if l.probe(ctx, t.slot) == nil && time.Since(began) < callPatience {
		l.trouble.CompareAndSwap(t, nil)
	}
}

// recheck gives trouble that may be long past a chance to end.
func (l *link) recheck() {
	t := l.trouble.Load()
	if t == nil {
		return
	}
	if done := l.startProbe(t); done != nil {
		select {
		case <-done:
		case <-time.After(callPatience):
		}
	}
}
