package keel

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/route"
	"github.com/keel/keel/internal/settings"
)

// Routes says which chain serves which requests. A key is "host:port", "host",
// "*.suffix" or "*", in any case, and the most specific match wins. "*.suffix"
// does not match the bare suffix. A key may also be a plain name, for Named.
type Routes map[string]Chain

// A Registry sends each request through the chain for its host. Its routes can be
// replaced while it is in use. It is safe for concurrent use.
type Registry struct {
	base    http.RoundTripper
	current atomic.Pointer[routeTable]

	mu    sync.Mutex // serialises updates
	named map[route.Pattern]*namedTransport
}

type routeTable struct {
	matcher route.Matcher[builtRoute]
	routes  map[route.Pattern]*builtRoute
}

type builtRoute struct {
	*stack
	name     string
	policies []string
}

// NewRegistry builds routes on base, or on NewTransport if base is nil.
func NewRegistry(base http.RoundTripper, routes Routes) (*Registry, error) {
	if settings.IsNil(base) {
		base = NewTransport()
	}
	r := &Registry{base: base, named: map[route.Pattern]*namedTransport{}}
	r.current.Store(&routeTable{})
	if err := r.Update(routes); err != nil {
		return nil, err
	}
	return r, nil
}

// RoundTrip sends req through the route for its URL's host, or straight to the
// base if there is none.
func (r *Registry) RoundTrip(req *http.Request) (*http.Response, error) {
	if matched := r.current.Load().matcher.Match(req.URL); matched != nil {
		return matched.top.RoundTrip(req)
	}
	return r.base.RoundTrip(req)
}

// CloseIdleConnections closes the base's idle connections.
func (r *Registry) CloseIdleConnections() { call.CloseIdle(r.base) }

// WrappedRoundTripper returns the base.
func (r *Registry) WrappedRoundTripper() http.RoundTripper { return r.base }

// Client returns a client that routes each request, redirects too, by its host.
func (r *Registry) Client() *http.Client { return &http.Client{Transport: r} }

// Named returns a client that sends every request through one route. It follows
// updates, and keeps the route's last chain if one drops the route.
func (r *Registry) Named(name string) (*http.Client, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pattern, err := route.Parse(name)
	built := r.current.Load().routes[pattern]
	if err != nil || built == nil {
		return nil, fmt.Errorf("keel: the registry has no route %q", name)
	}
	if r.named[pattern] == nil {
		r.named[pattern] = &namedTransport{Layer: call.Over(r.base)}
		r.named[pattern].route.Store(built)
	}
	return &http.Client{Transport: r.named[pattern]}, nil
}

type namedTransport struct {
	call.Layer
	route atomic.Pointer[builtRoute]
}

func (t *namedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.route.Load().top.RoundTrip(req)
}

// Update replaces the routes, or changes nothing and reports every problem. Calls
// in flight finish on the chain that they began on.
//
// A new policy takes over the state of the old one in its route that has the same
// type and Name or, unnamed, the same type and rank among the unnamed of that type.
// The old pointer goes on controlling that state. A policy that has already been
// used keeps its own.
func (r *Registry) Update(routes Routes) error {
	next, err := r.build(routes)
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	previous := maps.Collect(maps.All(r.current.Load().routes))
	for pattern, named := range r.named {
		previous[pattern] = named.route.Load()
	}
	handOver(previous, next.routes)

	r.current.Store(next)
	for pattern, named := range r.named {
		if built := next.routes[pattern]; built != nil {
			named.route.Store(built)
		}
	}
	return nil
}

func (r *Registry) build(routes Routes) (*routeTable, error) {
	built := &routeTable{routes: make(map[route.Pattern]*builtRoute, len(routes))}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		pattern, err := route.Parse(name)
		if twin := built.routes[pattern]; err == nil && twin != nil {
			err = fmt.Errorf("is the same as %q", twin.name)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("keel: route %q %w", name, err))
		}

		stack, bad := routes[name].build(r.base, audience{route: name})
		if bad != nil {
			problems = append(problems, fmt.Errorf("route %q: %w", name, bad))
		}
		if err == nil {
			built.routes[pattern] = &builtRoute{stack, name, routes[name].describe()}
			built.matcher.Add(pattern, built.routes[pattern])
		}
	}
	return built, errors.Join(problems...)
}
