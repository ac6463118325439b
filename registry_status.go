package keel

import (
	"maps"
	"net/url"
	"slices"
	"strings"
)

// Status returns every route and the state that it holds, sorted by route. Where
// routes share a policy, each of its keys is listed once: under the one that
// matches the key's host, or else under the first.
func (r *Registry) Status() []Status {
	current := r.current.Load()
	byName := func(a, b *builtRoute) int { return strings.Compare(a.name, b.name) }

	var all []Status
	dealt := map[Policy]map[*builtRoute][]KeyStatus{}
	for _, built := range slices.SortedFunc(maps.Values(current.routes), byName) {
		status := Status{Route: built.name, Policies: slices.Clone(built.policies)}
		for _, l := range built.layers {
			switch source, ok := l.transport.(statusSource); {
			case !ok:
			case !l.ownsState():
				status.Keys = append(status.Keys, source.status()...)
			default:
				if dealt[l.policy] == nil {
					dealt[l.policy] = current.deal(source.status(), l.policy, built)
				}
				status.Keys = append(status.Keys, dealt[l.policy][built]...)
				delete(dealt[l.policy], built)
			}
		}
		all = append(all, status)
	}
	return all
}

// deal sorts the rows of a policy among the routes that use it, of which first is one.
func (t *routeTable) deal(rows []KeyStatus, of Policy, first *builtRoute) map[*builtRoute][]KeyStatus {
	byRoute := map[*builtRoute][]KeyStatus{}
	for _, row := range rows {
		origin, _, _ := strings.Cut(row.Key, " ") // a quota's key goes on to name a credential
		u, _ := url.Parse(origin)                 // nil matches only "*"
		under := t.matcher.Match(u)
		if under == nil || !slices.ContainsFunc(under.layers, func(l layer) bool { return l.policy == of }) {
			under = first
		}
		byRoute[under] = append(byRoute[under], row)
	}
	return byRoute
}
