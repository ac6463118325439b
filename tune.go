package keel

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/keel/keel/internal/settings"
)

// Tune changes a few settings and keeps the rest. For each of policies, it copies
// the fields that are not zero onto a copy of the chain's one policy of that
// type. None, or several, is an error when the chain is built.
//
// The copy has state of its own, which neither original controls. To call a
// Breaker's methods, put it in a chain with NewChain.
func (c Chain) Tune(policies ...Policy) Chain {
	for _, changes := range policies {
		if problem := c.checkTuning(changes); problem != "" {
			c.problems = append(slices.Clip(c.problems), fmt.Errorf("keel: cannot tune %s: %s", typeName(changes), problem))
		} else {
			c = c.tuned(changes)
		}
	}
	return c
}

func (c Chain) checkTuning(changes Policy) (problem string) {
	if settings.IsNil(changes) {
		return "it is nil"
	}
	if !isOptions(reflect.TypeOf(changes)) {
		return "it is not a pointer to a struct of exported settings"
	}
	matches := 0
	for _, p := range c.flatten() {
		if sameType(p, changes) {
			matches++
		}
	}
	if matches != 1 {
		return fmt.Sprintf("the chain has %d of that type, and needs exactly one", matches)
	}
	return ""
}

// isOptions reports whether a copy of t's exported fields is a whole policy. Ours
// hide only state; another package's might hide settings.
func isOptions(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return false
	}
	if strings.HasPrefix(t.Elem().PkgPath()+"/", reflect.TypeFor[Chain]().PkgPath()+"/") {
		return true
	}
	for field := range t.Elem().Fields() {
		if !field.IsExported() {
			return false
		}
	}
	return true
}

func (c Chain) tuned(changes Policy) Chain {
	c.policies = slices.Clone(c.policies)
	for i, p := range c.policies {
		if nested, ok := p.(Chain); ok {
			c.policies[i] = nested.tuned(changes)
		} else if sameType(p, changes) {
			c.policies[i] = settings.Copy(p, changes)
		}
	}
	return c
}

func sameType(p, other Policy) bool {
	return !settings.IsNil(p) && reflect.TypeOf(p) == reflect.TypeOf(other)
}
