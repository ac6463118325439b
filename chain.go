package keel

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
)

// A Chain is a stack of policies, outermost first. Its methods return a new
// Chain and leave the old one as it is. A Chain is a Policy, so chains nest. The
// zero Chain is empty, and changes nothing.
type Chain struct {
	policies []Policy
	observer Observer
	problems []error // from Tune; reported when the chain is built
}

// NewChain stacks policies. The first is the outermost: it sees a call first and
// its outcome last.
func NewChain(policies ...Policy) Chain { return Chain{policies: slices.Clone(policies)} }

// Outside adds policies around the chain.
func (c Chain) Outside(policies ...Policy) Chain {
	c.policies = slices.Concat(policies, c.policies)
	return c
}

// Inside adds policies next to the base.
func (c Chain) Inside(policies ...Policy) Chain {
	c.policies = slices.Concat(c.policies, policies)
	return c
}

// Observe adds an observer of all the chain's policies, nested ones and those
// added later included.
func (c Chain) Observe(o Observer) Chain {
	c.observer = c.observer.and(o)
	return c
}

// String returns the stack with its effective settings, one policy to a line.
func (c Chain) String() string { return cmp.Or(strings.Join(c.describe(), "\n"), "(no policies)") }

func (c Chain) describe() []string {
	var lines []string
	for _, p := range c.flatten() {
		if stringer, ok := p.(fmt.Stringer); ok && !settings.IsNil(p) {
			lines = append(lines, stringer.String())
		} else {
			lines = append(lines, typeName(p))
		}
	}
	return lines
}

// flatten returns the policies with those of nested chains in their place.
func (c Chain) flatten() []Policy {
	var flat []Policy
	for _, p := range c.policies {
		if nested, ok := p.(Chain); ok {
			flat = append(flat, nested.flatten()...)
		} else {
			flat = append(flat, p)
		}
	}
	return flat
}

func typeName(p Policy) string {
	return strings.TrimPrefix(strings.TrimPrefix(fmt.Sprintf("%T", p), "*"), "keel.")
}

// Client builds the chain on NewTransport. Leave its Timeout at zero and use the
// Timeout policy, which is cheaper and keeps errors intact.
func (c Chain) Client() (*http.Client, error) { return c.WrapClient(nil) }

// WrapClient returns a copy of client, with its Jar, CheckRedirect and Timeout,
// whose transport has the chain around it. A nil client or transport means
// NewTransport.
func (c Chain) WrapClient(client *http.Client) (*http.Client, error) {
	var wrapped http.Client
	if client != nil {
		wrapped = *client
	}
	var err error
	if wrapped.Transport, err = c.Wrap(wrapped.Transport); err != nil {
		return nil, err
	}
	return &wrapped, nil
}

// Wrap builds the chain on base, or on NewTransport if base is nil. It checks
// every setting, and reports all problems in one error.
func (c Chain) Wrap(base http.RoundTripper) (http.RoundTripper, error) {
	if settings.IsNil(base) {
		base = NewTransport()
	}
	built, err := c.build(base, audienceOf(base))
	if err != nil {
		return nil, err
	}
	return built.top, nil
}

// A stack is a built chain.
type stack struct {
	top      http.RoundTripper
	layers   []layer // outermost first
	problems []error
}

// A layer is a policy with the transport that it built.
type layer struct {
	policy    Policy
	transport http.RoundTripper
}

func (c Chain) build(base http.RoundTripper, around audience) (*stack, error) {
	s := &stack{top: base}
	s.add(c, around, true)
	slices.Reverse(s.layers)
	slices.Reverse(s.problems)
	return s, errors.Join(s.problems...)
}

// add builds c on top of the stack. around is the audience of the enclosing chain.
func (s *stack) add(c Chain, around audience, outermost bool) {
	own := audience{observer: c.observer, route: around.route}
	all := audience{observer: around.observer.and(c.observer), route: around.route}
	measured := c.observer != nil || outermost && len(c.policies) > 0

	if measured {
		s.top = newMeter(s.top, AttemptDone, own, outermost)
	}
	for i, p := range slices.Backward(c.policies) {
		if nested, ok := p.(Chain); ok {
			s.add(nested, all, false)
		} else if err := s.addPolicy(p, i, all); err != nil {
			s.problems = append(s.problems, err)
		}
	}
	if measured {
		s.top = newMeter(s.top, CallDone, own, outermost)
	}
	s.problems = append(s.problems, c.problems...)
}

func (s *stack) addPolicy(p Policy, index int, a audience) error {
	if settings.IsNil(p) {
		return fmt.Errorf("keel: policy %d of the chain (%s) is nil", index+1, typeName(p))
	}
	next := s.top
	if a.observer != nil || a.route != "" {
		next = &link{call.Link{Layer: call.Over(next)}, a}
	}
	transport, err := p.Wrap(next)
	switch {
	case err != nil:
		return err
	case settings.IsNil(transport):
		return fmt.Errorf("keel: %s.Wrap returned a nil RoundTripper", typeName(p))
	}
	s.layers = append(s.layers, layer{p, transport})
	if _, forwards := transport.(forwarder); !forwards {
		transport = &foreignTransport{call.Over(s.top), transport}
	}
	s.top = transport
	return nil
}

type forwarder interface {
	call.IdleCloser
	call.Wrapper
}

// A link is the next that a chain gives to a policy when there is an audience.
// It is how the audience reaches NewReporter through the plain Wrap method, at no
// cost to each call's context.
type link struct {
	call.Link
	audience
}

func audienceOf(next http.RoundTripper) audience {
	if l, ok := next.(*link); ok {
		return l.audience
	}
	return audience{}
}
