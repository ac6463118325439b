package keel

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/keel/keel/internal/route"
	"github.com/keel/keel/internal/state"
)

// A role is what makes a policy in a new chain the successor of one in the old.
type role struct {
	kind reflect.Type
	name string
	rank int
}

// roles returns the route's layers that can inherit state.
func (b *builtRoute) roles() map[role]layer {
	roles := map[role]layer{}
	for _, l := range b.layers {
		options := reflect.ValueOf(l.policy)
		if _, ok := l.transport.(state.Heir); !ok || options.Kind() != reflect.Pointer || options.Elem().Kind() != reflect.Struct {
			continue
		}
		r := role{kind: options.Type()}
		if name := options.Elem().FieldByName("Name"); name.Kind() == reflect.String {
			r.name = name.String()
		}
		for roles[r].policy != nil {
			r.rank++
		}
		roles[r] = l
	}
	return roles
}

// handOver gives each policy of the next routes the state of its predecessor.
func handOver(previous, next map[route.Pattern]*builtRoute) {
	inService := map[Policy]layer{}
	predecessors := map[route.Pattern]map[role]layer{}
	for pattern, built := range previous {
		predecessors[pattern] = built.roles()
		for _, l := range predecessors[pattern] {
			inService[l.policy] = l
		}
	}

	// In a fixed order, since a policy that several routes share takes the first state offered.
	byName := func(a, b route.Pattern) int { return strings.Compare(next[a].name, next[b].name) }
	for _, pattern := range slices.SortedFunc(maps.Keys(next), byName) {
		for r, heir := range next[pattern].roles() {
			old, found := inService[heir.policy] // one that has only moved keeps its own state
			if !found {
				old, found = predecessors[pattern][r]
			}
			if found {
				heir.transport.(state.Heir).Inherit(old.transport)
			}
		}
	}
}
