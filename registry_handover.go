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

// ownsState reports whether l's policy is a pointer, and so stands for one state
// wherever it is used. No other Policy is sure to be comparable.
func (l layer) ownsState() bool {
	options := reflect.TypeOf(l.policy)
	return options.Kind() == reflect.Pointer && options.Elem().Kind() == reflect.Struct
}

// heirs returns the route's layers that have state to hand over. b may be nil.
func (b *builtRoute) heirs() (heirs []layer) {
	if b == nil {
		return nil
	}
	for _, l := range b.layers {
		if _, ok := l.transport.(state.Heir); ok && l.ownsState() {
			heirs = append(heirs, l)
		}
	}
	return heirs
}

// roles returns layers by role, without those whose policy is also among others.
func roles(layers, others []layer) map[role]layer {
	byRole := map[role]layer{}
	for _, l := range layers {
		if slices.ContainsFunc(others, func(other layer) bool { return other.policy == l.policy }) {
			continue
		}
		r := role{kind: reflect.TypeOf(l.policy)}
		if name := reflect.ValueOf(l.policy).Elem().FieldByName("Name"); name.Kind() == reflect.String {
			r.name = name.String()
		}
		for byRole[r].policy != nil {
			r.rank++
		}
		byRole[r] = l
	}
	return byRole
}

// handOver gives each policy of the next routes the state of its predecessor. One
// that is in service already is its own predecessor.
func handOver(previous, next map[route.Pattern]*builtRoute) {
	inService := map[Policy]layer{}
	for _, built := range previous {
		for _, l := range built.heirs() {
			inService[l.policy] = l
		}
	}

	// A policy that several routes share takes the first state offered, so the order is fixed.
	served := map[Policy]bool{}
	offer := func(heir, old layer) {
		if old.transport != nil && !served[heir.policy] {
			served[heir.policy] = true
			heir.transport.(state.Heir).Inherit(old.transport)
		}
	}
	byName := func(a, b route.Pattern) int { return strings.Compare(next[a].name, next[b].name) }
	for _, pattern := range slices.SortedFunc(maps.Keys(next), byName) {
		before, after := previous[pattern].heirs(), next[pattern].heirs()
		for _, heir := range after {
			offer(heir, inService[heir.policy])
		}
		leaving := roles(before, after)
		for r, heir := range roles(after, before) {
			offer(heir, leaving[r])
		}
	}
}
