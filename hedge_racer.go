package keel

import (
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/upload"
)

// A racer is one attempt. Its goroutine owns it until it is sent on finishes.
type racer struct {
	call.Hold
	ctx  call.Scoped
	req  http.Request
	url  url.URL
	call call.Call

	claimed  atomic.Bool // by its goroutine, to send it, or by the race's end, to abandon it
	received bool

	resp     *http.Response
	err      error
	won      bool
	panicked func() // panics again, on the caller's goroutine
}

// Release implements call.Releaser: the body of the returned response has ended.
func (r *racer) Release(error) { r.ctx.Cancel() }

func (r *race) start(runner *racer) {
	// A loser outlives the call, after which the caller may reuse its request.
	runner.ctx.Begin(r.call.Req.Context())
	runner.req = *r.call.Req.WithContext(&runner.ctx)
	runner.req.Header = runner.req.Header.Clone()
	if runner.req.URL != nil {
		runner.url, runner.req.URL = *runner.req.URL, &runner.url
	}
	if upload.Present(&runner.req) {
		runner.req.Body, _ = runner.req.GetBody() // from inMemory, so it cannot fail
	}

	scope := &runner.ctx.Scope
	*scope = *r.call.Scope
	scope.Racer, scope.Hedges, scope.Retried = len(r.racers), scope.Hedges+len(r.racers), &r.retried
	runner.call = r.call
	runner.call.Req, runner.call.Scope = &runner.req, scope
	r.racers = append(r.racers, runner)
	r.running++
	go r.attempt(runner)
}

var errGoexit = errors.New("keel: a hedged attempt called runtime.Goexit")

func (r *race) attempt(runner *racer) {
	runner.err = errGoexit // unless Serve returns
	defer func() {
		if value := recover(); value != nil {
			runner.panicked = func() { panic(value) }
		}
		if runner.claimed.CompareAndSwap(false, true) {
			r.finishes <- runner
		} else {
			runner.discard()
		}
	}()

	runner.resp, runner.err = r.Next.Serve(runner.call)
	runner.won = runner.err == nil && !r.settings.When.askOrTransient(runner.call, runner.resp, nil)
	if runner.err == nil && !runner.won && r.rivalled.Load() {
		replay.Keep(runner.resp, replay.DrainTime) // a rival may need the slot that it holds
	}
}

func (r *racer) discard() {
	if r.resp != nil {
		_ = r.resp.Body.Close()
	}
	r.ctx.Cancel()
}

// rank orders outcomes by what they are worth to the caller.
func (r *racer) rank() int {
	switch {
	case r.won:
		return 3
	case r.resp != nil:
		return 2
	case !IsRefusal(r.err):
		return 1
	}
	return 0
}
