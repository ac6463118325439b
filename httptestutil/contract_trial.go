package httptestutil

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keel/keel"
)

// A trial is one fresh policy over one fresh server. It is also the transport
// between the two, so that it sees what the policy sends and receives.
type trial struct {
	script    script
	server    *Server
	base      *http.Transport
	transport http.RoundTripper // the policy
	readFirst bool              // the script's first step meets a read, not a write

	sent                          chan struct{} // closed by the first request
	markSent, restore             func()
	idleClosed                    atomic.Bool
	requestBodies, responseBodies bodyCount
}

// check tries the clause against each script, and returns how it was broken.
func (c clause) check(t *testing.T, cfg Config, newPolicy func(string) keel.Policy) []error {
	t.Helper()
	cfg.InMemory = true
	var broken []error
	for _, s := range c.scripts {
		for _, readFirst := range []bool{true, false} {
			err := inBubble(t, func() error { return c.run(cfg, s, readFirst, newPolicy) })
			if err != nil {
				broken = append(broken, fmt.Errorf("when the server %s: %w", s.name, err))
				break
			}
		}
	}
	return broken
}

func (c clause) run(cfg Config, s script, readFirst bool, newPolicy func(string) keel.Policy) (err error) {
	server, err := cfg.Start(s.steps...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	t := &trial{script: s, server: server, base: server.Transport(), readFirst: readFirst, sent: make(chan struct{})}
	t.markSent, t.restore = sync.OnceFunc(func() { close(t.sent) }), func() {}
	if s.down {
		server.Stop()
		t.restore = sync.OnceFunc(func() { _ = server.Restart() })
	}

	policy := newPolicy(server.URL)
	if policy == nil {
		return errors.New("the policy is nil")
	}
	if t.transport, err = policy.Wrap(t); err != nil {
		return err
	}
	verdict := make(chan error, 1)
	go func() { verdict <- c.try(t) }()
	select {
	case err := <-verdict:
		return err
	case <-time.After(10 * settleTime):
		return errors.New("a call never returned")
	}
}

func (t *trial) RoundTrip(req *http.Request) (*http.Response, error) {
	t.markSent()
	defer t.restore()
	resp, err := t.base.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = t.responseBodies.track(resp.Body)
	}
	return resp, err
}

func (t *trial) CloseIdleConnections() { t.idleClosed.Store(true) }

// inBubble runs f in virtual time, and adds to its error any goroutines it leaves.
func inBubble(t *testing.T, f func() error) (err error) {
	t.Helper()
	var leaked []string
	defer func() {
		if len(leaked) > 0 {
			_ = recover() // synctest panics at the same leak
			err = errors.Join(err, fmt.Errorf("goroutines were left running:\n\n%s", strings.Join(leaked, "\n\n")))
		}
	}()
	synctest.Test(t, func(*testing.T) {
		err = f()
		synctest.Sleep(settleTime)
		leaked = bubbleGoroutines()
	})
	return err
}

// bubbleGoroutines returns the stacks of the caller's bubble, less the caller's
// own and those that run the bubble.
func bubbleGoroutines() []string {
	dump := make([]byte, 64<<10)
	n := runtime.Stack(dump, true)
	for ; n == len(dump); n = runtime.Stack(dump, true) {
		dump = make([]byte, 2*len(dump))
	}
	stacks := strings.Split(string(dump[:n]), "\n\n") // the caller's comes first
	bubble := regexp.MustCompile(`synctest bubble \d+\b`)
	own := bubble.FindString(stacks[0])
	var others []string
	for _, stack := range stacks[1:] {
		if own != "" && bubble.FindString(stack) == own && !strings.Contains(stack, "testing/synctest.Test(") &&
			!strings.Contains(stack, "testing/synctest.testingSynctestTest(") {
			others = append(others, stack)
		}
	}
	return others
}

// bodyCount counts the bodies that are still open.
type bodyCount struct{ open atomic.Int64 }

func (c *bodyCount) track(body io.ReadCloser) io.ReadCloser {
	c.open.Add(1)
	return &trackedBody{ReadCloser: body, count: c}
}

func (c *bodyCount) allClosed(kind string) error {
	if open := c.open.Load(); open > 0 {
		return fmt.Errorf("%s bodies never closed: %d", kind, open)
	}
	return nil
}

type trackedBody struct {
	io.ReadCloser
	count *bodyCount
	once  sync.Once
}

func (b *trackedBody) Close() error {
	b.once.Do(func() { b.count.open.Add(-1) })
	return b.ReadCloser.Close()
}
