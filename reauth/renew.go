package reauth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/table"
)

// token returns the token for c, after waiting for at most one renewal.
func (t *transport) token(c call.Call) (*token, error) {
	if c.Ended() {
		return nil, c.Err()
	}
	k := t.keeper.Get()
	o := k.ask(true)
	if o.start != nil {
		// The renewal outlives this call, so it cannot share its request.
		go t.renew(k, o.start, c.Req.Clone(context.WithoutCancel(c.Req.Context())))
	}
	if o.await != nil {
		if _, err := c.Wait(o.await.done, call.Forever); err != nil {
			return nil, failure(c.Req, fmt.Errorf("waiting for a token: %w", err), 0)
		}
		renewed := o.await
		if renewed.err == nil {
			return renewed.token, nil
		}
		o = k.ask(false) // the old token may have some life left
		o.failure = renewed.err
	}
	if o.token != nil {
		return o.token, nil
	}
	return nil, failure(c.Req, &tokenError{o.failure}, max(0, time.Until(o.retryAt)))
}

func failure(req *http.Request, err error, retryAfter time.Duration) error {
	return &keel.Error{Policy: "reauth", Key: table.Origin(req.URL).String(), Err: err, RetryAfter: retryAfter}
}

type tokenError struct{ cause error }

func (e *tokenError) Error() string   { return fmt.Sprint(ErrNoToken, ": ", neterr.WithoutURL(e.cause)) }
func (e *tokenError) Unwrap() []error { return []error{ErrNoToken, e.cause} }

// renew carries r out on behalf of req, the first request to need it.
func (t *transport) renew(k *keeper, r *renewal, req *http.Request) {
	defer close(r.done)
	began := time.Now()
	token, err := t.fetch(tokenContext{call.ForHook(req.Context()), k})
	k.settle(token, err)

	e := keel.Event{Kind: Renewed, Level: slog.LevelInfo, Reason: r.reason, Duration: time.Since(began)}
	if err != nil {
		e.Kind, e.Level, e.Err = RenewalFailed, slog.LevelWarn, err
	}
	t.events.Report(req, e)
}

// fetch calls Token, and returns in time even if Token ignores its context.
func (t *transport) fetch(ctx context.Context) (*token, error) {
	ctx, cancel := context.WithTimeout(ctx, t.policy.Timeout)
	defer cancel()

	var (
		value   string
		expires time.Time
	)
	result := make(chan error, 1)
	go func() {
		err := errors.New("the Token function did not return") // it called runtime.Goexit
		defer func() {
			// No caller's stack is above this one, so a panic would end the program.
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the Token function panicked: %v", cause)
			}
			result <- err
		}()
		value, expires, err = t.policy.Token(ctx)
	}()

	select {
	case err := <-result:
		if err == nil {
			return newToken(value, expires)
		} else if ctx.Err() == nil {
			return nil, err
		}
	case <-ctx.Done():
	}
	return nil, fmt.Errorf("the Token function took over %v (Timeout): %w", t.policy.Timeout, context.DeadlineExceeded)
}

// A tokenContext marks the requests that Token makes, which would otherwise wait
// for themselves. It also hides the first caller's trace: a Retry above must not
// take Token's connection for that of its own request.
type tokenContext struct {
	context.Context
	keeper *keeper
}

func (c tokenContext) Value(key any) any {
	if key == c.keeper {
		return c.keeper
	}
	value := c.Context.Value(key)
	if _, isTrace := value.(*httptrace.ClientTrace); isTrace {
		return nil
	}
	return value
}

func (k *keeper) madeByToken(req *http.Request) bool { return req.Context().Value(k) != nil }
