// Package failover sends each call to the first healthy one of a service's
// replicas, and on to the next when it fails there.
package failover

import (
	"net/http"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/credential"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
)

// The kinds of event that a Policy reports. Key is the endpoint's origin, and
// Origin is the one that the caller asked for.
const (
	Switched     keel.Kind = "failover_switched" // the call moves on to Key, after Status or Err
	Declined     keel.Kind = "failover_declined" // the call failed at Key, and goes no further
	EndpointDown keel.Kind = "endpoint_down"     // calls avoid Key; it is tried again after Duration
	EndpointUp   keel.Kind = "endpoint_up"       // Key has answered, and takes calls again
)

// A Policy treats its Endpoints as one service. A request for a URL under any of
// them goes to the first that is healthy, and to each of the others at most once.
// Other requests pass through untouched.
//
// Every endpoint gets the request's headers as they are, credentials and cookies
// included, so list only those that may see them.
type Policy struct {
	// Name tells this policy from others in events and across reloads.
	Name string

	// Endpoints are base URLs, such as "https://eu.example.com/v1", in order of
	// preference: from 1 to 64, all https or all http. Required.
	Endpoints []string

	// AvoidFor is how long calls avoid an endpoint that failed, before one of them
	// tries it again. A failure that was slow to come lengthens it, and a call that
	// could not be sent again waits five times as long. Zero means 1s.
	AvoidFor time.Duration

	// When says which outcomes are an endpoint's failure. Nil means keel.Transient,
	// an unknown host or a bad certificate. A refusal by a policy below always
	// moves the call on.
	When keel.Predicate

	// Idempotent names further requests that are safe to send again, such as a
	// search by POST. Nil means none.
	Idempotent func(*http.Request) bool

	health state.Cell[health]
}

func (p *Policy) effective() *Policy { return settings.Copy(&Policy{AvoidFor: time.Second}, p) }

// String returns the effective settings.
func (p *Policy) String() string {
	shown := p.effective()
	shown.Endpoints = credential.Printable(p.Endpoints, credential.ParseRecipient)
	return settings.Describe("failover.Policy", shown)
}

// Wrap implements keel.Policy.
func (p *Policy) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("failover.Policy", next)
	list := parseEndpoints(p.Endpoints, check)
	check.Duration("AvoidFor", p.AvoidFor)
	if err := check.Err(); err != nil {
		return nil, err
	}
	frozen := p.effective()
	if frozen.When == nil {
		frozen.When = endpointFailed
	}
	return &transport{
		Layer:     call.Over(next),
		policy:    frozen,
		endpoints: list,
		health:    &p.health,
		events:    keel.NewReporter(next, "failover", p.Name),
	}, nil
}

func endpointFailed(req *http.Request, resp *http.Response, err error) bool {
	return neterr.OfHost(err) || keel.Transient(req, resp, err)
}

type transport struct {
	call.Layer
	policy    *Policy
	endpoints endpoints
	health    *state.Cell[health]
	events    keel.Reporter
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	named := t.endpoints.match(req.URL)
	if named == nil {
		return t.Send(req)
	}
	trip := t.begin(req, named)
	last := trip.run()
	if last.resp != nil {
		t.endpoints.translate(last.resp, req.URL, named, last.at)
	}
	return last.resp, last.err
}

// Inherit implements state.Heir.
func (t *transport) Inherit(old http.RoundTripper) {
	if old, ok := old.(*transport); ok {
		t.health.Inherit(old.health)
		t.health.Get().forgetAllBut(t.endpoints)
	}
}
