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
	over chan struct{}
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
	if t := l.check(); t != nil {
		return none, t.err
	}

	// The command has its time whether or not the caller stays: one who leaves says
	// nothing about Redis, and must not keep us from learning about it either.
	running, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	stopClock := context.AfterFunc(running, func() { l.fail(in, errSlow) })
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
		if err != nil && running.Err() == nil { // a later error is old news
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
	l.trouble.CompareAndSwap(nil, &trouble{err: err, slot: in, over: make(chan struct{})})
	return err
}

// check returns the trouble, if any, after starting a probe if one is due.
func (l *link) check() *trouble {
	t := l.trouble.Load()
	if t == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); l.probes < maxProbes && !now.Before(l.nextProbe) {
		// Each that is stuck puts the next off for longer, so that some start after a short freeze.
		l.nextProbe = now.Add(probeEvery << (2 * l.probes))
		l.probes++
		go l.test(t)
	}
	return t
}

// test ends t if Redis answers as quickly as a call needs it to.
func (l *link) test(t *trouble) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	began := time.Now()
	err := l.probe(ctx, t.slot)
	if err == nil && time.Since(began) < callPatience && l.trouble.CompareAndSwap(t, nil) {
		close(t.over)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.probes--
	l.nextProbe = began.Add(probeEvery)
}

// awaitProbe gives trouble that may be long past a chance to end.
func (l *link) awaitProbe(ctx context.Context) {
	if t := l.check(); t != nil {
		ctx, cancel := context.WithTimeout(ctx, callPatience)
		defer cancel()
		select {
		case <-t.over:
		case <-ctx.Done():
		}
	}
}
