package main

import "github.com/keel/keel"

// A mark is one thing that a timeline can show. Where several fall in one column,
// the first in this list is drawn.
type mark int

const (
	blank mark = iota
	succeeded
	fromCache
	stale
	fellBack
	failure
	refused
	cancelled
	waiting
	injected
	retried
	hedged
	closed
	open
	halfOpen
)

// A look is how a mark is drawn and named.
type look struct {
	plain, fancy string // without colour, and with it
	style        style
	name         string
}

func (m mark) look() look {
	return [...]look{
		blank:     {" ", " ", unstyled, ""},
		succeeded: {"o", "●", green, "ok"},
		fromCache: {"c", "○", green, "from cache"},
		stale:     {"s", "s", cyan, "stale"},
		fellBack:  {"f", "◆", cyan, "fallback"},
		failure:   {"x", "×", red, "failed"},
		refused:   {"!", "!", magenta, "refused"},
		cancelled: {"/", "/", yellow, "cancelled"},
		waiting:   {"-", "─", faint, "waiting"},
		injected:  {"*", "*", magenta, "fault"},
		retried:   {"r", "r", yellow, "retry"},
		hedged:    {"h", "h", yellow, "hedge"},
		closed:    {"_", "▁", green, "closed"},
		open:      {"#", "▆", red, "open"},
		halfOpen:  {"?", "▃", yellow, "half-open"},
	}[m]
}

func markOfState(state keel.State) mark {
	switch state {
	case keel.Closed:
		return closed
	case keel.HalfOpen:
		return halfOpen
	default:
		return open
	}
}
