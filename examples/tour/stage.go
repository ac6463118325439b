package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/config"
	"github.com/keel/keel/httptestutil"
)

// domain is where a scene's hosts live. No name is looked up: see stage.dial.
const domain = ".test"

// A stage is what one scene plays on: its servers, its client, and the recorder
// of all that happens between them.
type stage struct {
	clock
	*recorder
	scene   scene
	servers map[string]*httptestutil.Server
	base    http.RoundTripper // reaches the servers, and records each request
	client  *http.Client
	header  http.Header // sent with every call
	abort   context.CancelCauseFunc
}

// perform plays a scene to its end, into rec.
func perform(ctx context.Context, sc scene, servers httptestutil.Config, rec *recorder) (err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	s := &stage{
		clock: rec.clock, recorder: rec, scene: sc, abort: abort,
		servers: map[string]*httptestutil.Server{}, header: http.Header{},
	}
	if s.scene.hosts == nil {
		s.scene.hosts = []string{"api"}
	}
	for _, host := range s.scene.hosts {
		server, startErr := servers.Start(httptestutil.OK("hello"))
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		s.servers[host] = server
	}
	network := &http.Transport{DialContext: s.dial}
	defer network.CloseIdleConnections()
	s.base = tap{network, rec}

	if sc.chain != nil {
		s.use(sc.chain)
	}
	if ctx.Err() == nil {
		rec.start()
		sc.play(ctx, s)
	}
	return context.Cause(ctx)
}

func (s *stage) server(host string) *httptestutil.Server { return s.servers[host] }

// end returns when the scene's last call should have begun.
func (s *stage) end() time.Duration { return time.Duration(s.scene.seconds) * s.Second }

// changeChain sends further calls through the scene's next chain.
func (s *stage) changeChain(cue string) {
	s.cue(cue)
	s.use(s.scene.next)
}

func (s *stage) use(chain func(clock) keel.Chain) {
	transport, err := chain(s.clock).Observe(s.observe).Wrap(s.base)
	if s.check(err) {
		s.client = &http.Client{Transport: transport}
	}
}

// check reports whether err is nil, and otherwise ends the scene with it.
func (s *stage) check(err error) bool {
	if err != nil {
		s.abort(err)
	}
	return err == nil
}

// observe is a keel.Observer that puts the policies' decisions on the timeline.
func (s *stage) observe(_ context.Context, e keel.Event) {
	switch e.Kind {
	case keel.RetryScheduled:
		s.note(lane{row: retries}, retried)
	case keel.HedgeSent:
		s.note(lane{row: hedges}, hedged)
	case chaos.Injected:
		s.note(lane{row: faults}, injected)
	case keel.CircuitChanged:
		s.circuitChanged(e.To)
	case config.Reloaded:
		if e.Reason == "changed" {
			s.cue("applied")
		}
	case config.Refused:
		s.check(e.Err)
	}
}

func (s *stage) dial(ctx context.Context, network, address string) (net.Conn, error) {
	server, ok := s.servers[strings.TrimSuffix(address, domain+":80")]
	if !ok {
		return nil, fmt.Errorf("the scene has no server at %s", address)
	}
	return server.DialContext(ctx, network, address)
}

// A tap records the requests that leave the bottom of a chain.
type tap struct {
	next http.RoundTripper
	rec  *recorder
}

func (t tap) RoundTrip(req *http.Request) (*http.Response, error) {
	end := t.rec.begin(lane{requests, strings.TrimSuffix(req.URL.Host, domain)})
	resp, err := t.next.RoundTrip(req)
	end(markOf(req, resp, err), "")
	return resp, err
}
