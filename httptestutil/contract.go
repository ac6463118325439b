package httptestutil

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keel/keel"
)

// CheckPolicy checks that a policy keeps the contract of an [http.RoundTripper],
// in one subtest for each clause, on HTTP/1.1 and HTTP/2:
//
//   - RequestUnchanged: the caller's request is never changed.
//   - RequestBodiesClosed: its body is closed, whether it is sent or not.
//   - ResponseBodiesClosed: so is every response, whether it is returned or not.
//   - BodyIntact: a slow body arrives whole, and a cut one never looks whole.
//   - CancelledBefore: a call that is already cancelled is not sent.
//   - CancelledDuring: a call returns the moment that it is cancelled.
//   - Upgrade: a 101 response keeps its writable body.
//   - Trailers: trailers arrive although no header announced them.
//   - CloseIdleConnections: the call is forwarded.
//   - NoGoroutineLeft: all goroutines end within ten idle minutes.
//
// newPolicy is called many times, inside [synctest] bubbles, with the base URL
// of an in-memory server. It must return a fresh policy that lets a first call to
// a healthy server through, and allows it 10 ms. Otherwise the policy is free to
// wait, repeat, refuse, or answer by itself.
func CheckPolicy(t *testing.T, newPolicy func(serverURL string) keel.Policy) {
	t.Helper()
	for _, c := range clauses() {
		t.Run(c.name, func(t *testing.T) {
			EachProtocol(t, func(t *testing.T, cfg Config) {
				for _, err := range c.check(t, cfg, newPolicy) {
					t.Error(err)
				}
			})
		})
	}
}

// A clause is one promise of the contract, tried against each of its scripts.
type clause struct {
	name    string
	scripts []script
	try     func(*trial) error
}

type script struct {
	name  string
	steps []http.Handler
	down  bool // the first dial is refused
}

const (
	contractBody = "the whole body"
	contractLag  = 5 * time.Millisecond
)

func clauses() []clause {
	healthy := OK(contractBody)
	busy := Status(http.StatusServiceUnavailable).Body("busy")
	when := func(name string, steps ...http.Handler) script { return script{name: name, steps: steps} }
	calm := []script{when("is healthy", healthy)}
	// Every script ends in health, so that a policy that retries for ever comes to an end.
	troubles := []script{
		when("is healthy", healthy),
		when("allows caching", healthy.Header("Cache-Control", "max-age=60").Header("ETag", `"1"`)),
		when("answers 503", append(slices.Repeat([]http.Handler{busy}, 12), healthy)...),
		when("answers 429", Status(http.StatusTooManyRequests).Header("Retry-After", "1").Body("later"), healthy),
		when("answers 401", Status(http.StatusUnauthorized).Body("who?"), healthy),
		when("is slow", Delay(3*time.Second, healthy), Delay(time.Second, healthy)),
		when("hangs", Hang(), healthy),
		when("resets", Reset(), Reset(), healthy),
		when("cuts a body", CutBody(3, healthy), healthy),
		when("stalls a body", StallBody(3, healthy), healthy),
		{name: "refuses a connection", steps: []http.Handler{healthy}, down: true},
	}
	return []clause{
		{"RequestUnchanged", troubles, requestUnchanged},
		{"RequestBodiesClosed", troubles, requestBodiesClosed},
		{"ResponseBodiesClosed", troubles, responseBodiesClosed},
		{"BodyIntact", []script{when("sends a body late", LateBody(contractLag, healthy), CutBody(3, healthy), healthy)}, bodyIntact},
		{"CancelledBefore", calm, cancelledBefore},
		{"CancelledDuring", []script{
			when("hangs", Hang()),
			when("answers 503", busy, Hang()),
			when("stalls a body", StallBody(3, healthy)),
		}, cancelledDuring},
		{"Upgrade", []script{when("switches protocols", Upgrade())}, upgradeIntact},
		{"Trailers", []script{when("sends a trailer", healthy.Trailer("Checksum", "1"))}, trailersIntact},
		{"CloseIdleConnections", calm, closeIdleForwarded},
		{"NoGoroutineLeft", troubles, func(t *trial) error { t.exercise(); return nil }}, // every trial checks
	}
}

func requestUnchanged(t *trial) error {
	for _, c := range t.exercise() {
		now, was := c.req, c.original
		if now.Context() != was.Context() || now.Body != was.Body || (now.GetBody == nil) != (was.GetBody == nil) {
			return errors.New("the caller's request had its context, Body or GetBody replaced")
		}
		now, was = now.WithContext(context.Background()), was.WithContext(context.Background())
		now.GetBody, was.GetBody = nil, nil // functions cannot be compared
		if !reflect.DeepEqual(now, was) {
			return errors.New("the caller's request was changed; change a Clone")
		}
	}
	return nil
}

func requestBodiesClosed(t *trial) error {
	t.exercise()
	return t.requestBodies.allClosed("request")
}

func responseBodiesClosed(t *trial) error {
	t.exercise()
	return t.responseBodies.allClosed("response")
}

func bodyIntact(t *trial) error {
	if err := t.newCall(context.Background(), http.MethodGet).do().isHealthy(); err != nil {
		return err
	}
	if next := t.newCall(context.Background(), http.MethodGet).do(); next.looksWholeButIsCut() {
		return errors.New("a body that was cut ended without an error")
	}
	return nil
}

func cancelledBefore(t *trial) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if err := t.newCall(ctx, method).start().endsWithCancellation(); err != nil {
			return err
		}
	}
	time.Sleep(settleTime)
	if t.server.Count() > 0 {
		return errors.New("a call that was already cancelled reached the server")
	}
	return nil
}

func cancelledDuring(t *trial) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := t.newCall(ctx, http.MethodGet).start()
	select {
	case <-t.sent:
	case <-time.After(settleTime):
		return errors.New("the policy did not send the first call")
	}
	synctest.Wait()
	if c.ended() { // nothing is left to cancel
		return nil
	}
	cancel()
	return c.endsWithCancellation()
}

func upgradeIntact(t *trial) error {
	if t.server.cfg.HTTP2 { // has no upgrades
		return nil
	}
	c := t.newCall(context.Background(), http.MethodGet)
	c.req.Header.Set("Connection", "Upgrade")
	c.req.Header.Set("Upgrade", "echo")
	resp, err := t.transport.RoundTrip(c.req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	conn, writable := resp.Body.(io.ReadWriter)
	if resp.StatusCode != http.StatusSwitchingProtocols || !writable {
		return errors.New("the response is not a 101 with a writable body; return a 101 as it is")
	}
	time.Sleep(settleTime) // limits on the call must not end the connection
	if _, err := io.WriteString(conn, contractBody); err != nil {
		return err
	}
	c.resp, c.err = resp, c.read(io.LimitReader(conn, int64(len(contractBody))))
	return c.isHealthy()
}

func trailersIntact(t *trial) error {
	c := t.newCall(context.Background(), http.MethodGet).do()
	if err := c.isHealthy(); err != nil {
		return err
	}
	if c.resp.Trailer.Get("Checksum") == "" {
		return errors.New("the trailer was lost; change the response in place, and never copy it")
	}
	return nil
}

func closeIdleForwarded(t *trial) error {
	(&http.Client{Transport: t.transport}).CloseIdleConnections()
	if !t.idleClosed.Load() {
		return errors.New("CloseIdleConnections did not reach the transport below")
	}
	return nil
}

// exercise takes the policy down as many paths as it can: calls with no body, a
// replayable one and a one-shot one, in turn and then all at once, with answers
// left unread and contexts that end. It returns once the policy has gone quiet.
func (t *trial) exercise() []*call {
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	methods := []string{http.MethodPut, http.MethodGet, http.MethodPost}
	if t.readFirst {
		methods[0], methods[1] = methods[1], methods[0]
	}

	var calls []*call
	for _, method := range methods {
		brief, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		calls = append(calls, t.newCall(brief, method).do(), t.newCall(cancelled, method).do())
	}
	// These calls have no deadline, and the server holds them so that they overlap.
	t.server.Script(Delay(contractLag, t.script.steps[len(t.script.steps)-1]))
	var burst sync.WaitGroup
	for i := range 2 * len(methods) {
		c := t.newCall(context.Background(), methods[i%len(methods)])
		c.leaveUnread = i < len(methods)
		calls = append(calls, c)
		burst.Go(func() { c.do() })
	}
	burst.Wait()
	time.Sleep(settleTime)
	return calls
}
