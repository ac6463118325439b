package httptestutil

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// A call is one request of a trial and what became of it.
type call struct {
	transport     http.RoundTripper
	req, original *http.Request
	leaveUnread   bool

	done chan struct{}
	resp *http.Response
	body string
	err  error
}

// newCall prepares a call. A PUT has a replayable body, and a POST a one-shot one.
func (t *trial) newCall(ctx context.Context, method string) *call {
	req, err := http.NewRequestWithContext(ctx, method, t.server.URL+"/path?query=1", nil)
	if err != nil {
		panic(err) // the method and the URL are our own
	}
	req.Header.Set("Accept", "text/plain")
	newBody := func() io.ReadCloser { return t.requestBodies.track(io.NopCloser(strings.NewReader(contractBody))) }
	switch method {
	case http.MethodPut:
		req.Body, req.ContentLength = newBody(), int64(len(contractBody))
		req.GetBody = func() (io.ReadCloser, error) { return newBody(), nil }
	case http.MethodPost:
		req.Body = newBody()
	}
	return &call{transport: t.transport, req: req, original: req.Clone(ctx), done: make(chan struct{})}
}

// do makes the call as a caller should, to the closing of the response's body.
func (c *call) do() *call {
	defer close(c.done)
	c.resp, c.err = c.transport.RoundTrip(c.req)
	switch {
	case c.err != nil:
	case c.resp == nil || c.resp.Body == nil:
		c.err = errors.New("the policy returned neither an error nor a response with a Body")
	default:
		defer c.resp.Body.Close()
		if !c.leaveUnread {
			c.err = c.read(c.resp.Body)
		}
	}
	return c
}

func (c *call) start() *call {
	go c.do()
	return c
}

func (c *call) read(body io.Reader) error {
	data, err := io.ReadAll(body)
	c.body = string(data)
	return err
}

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) isHealthy() error {
	if c.err != nil {
		return fmt.Errorf("a healthy call failed: %w", c.err)
	}
	if c.body != contractBody {
		return fmt.Errorf("the body is %q, not %q", c.body, contractBody)
	}
	return nil
}

// endsWithCancellation judges a call whose context has just been cancelled. A
// policy may still answer it by itself, as a fallback might.
func (c *call) endsWithCancellation() error {
	time.Sleep(time.Microsecond)
	switch {
	case !c.ended():
		return errors.New("the call did not return when its context was cancelled")
	case c.err != nil && !errors.Is(c.err, context.Canceled):
		return fmt.Errorf("the error of a cancelled call does not match context.Canceled: %w", c.err)
	case c.looksWholeButIsCut():
		return errors.New("a body that was cut by cancellation ended without an error")
	}
	return nil
}

func (c *call) looksWholeButIsCut() bool {
	return c.err == nil && c.body != contractBody && c.body != "" && strings.HasPrefix(contractBody, c.body)
}
