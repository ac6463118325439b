// Package state keeps a policy's state apart from its settings, so that a
// reload can swap the one and keep the other.
package state

import (
	"net/http"
	"sync/atomic"
)

// A Cell is the unexported field through which a policy's pointer owns its
// state. The state is made on first use, so T's zero value must be ready for
// use, and a transport asks the Cell on every call.
type Cell[T any] struct{ value atomic.Pointer[T] }

// Get returns the state.
func (c *Cell[T]) Get() *T {
	if value := c.value.Load(); value != nil {
		return value
	}
	c.value.CompareAndSwap(nil, new(T))
	return c.value.Load()
}

// Peek returns the state, or nil if it has never been used.
func (c *Cell[T]) Peek() *T { return c.value.Load() }

// Inherit makes c share old's state, unless c has used its own.
func (c *Cell[T]) Inherit(old *Cell[T]) { c.value.CompareAndSwap(nil, old.Get()) }

// An Heir is a transport whose state outlives a registry update.
type Heir interface {
	// Inherit is called before the transport serves its first call, with the one
	// that a policy of the same type built for the route that it replaces.
	Inherit(old http.RoundTripper)
}
