package reauth

import (
	"errors"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	// A token is renewed in the background for the last quarter of its life, up to
	// renewAhead. For the last tenth, up to safetyMargin, calls wait for the new
	// one, since the old one could expire on its way.
	renewAhead   = time.Minute
	safetyMargin = 10 * time.Second

	// grace is how long a token is kept when another would fare no better: it came
	// already expired by our clock, or the server has accepted neither it nor the last.
	grace = time.Second
)

// A token is one result of Policy.Token.
type token struct {
	header string

	// All three are zero if it does not expire.
	renewAt, unsafeAt, expires time.Time

	trialEnds time.Time   // until then, a 401 counts only if the token has been accepted
	accepted  atomic.Bool // by any response other than a 401
	rejected  bool        // guarded by the keeper's lock
}

func newToken(value string, expires time.Time) (*token, error) {
	switch value = strings.TrimSpace(value); {
	case value == "":
		return nil, errors.New("the token is empty")
	case strings.ContainsFunc(value, unicode.IsControl):
		return nil, errors.New("the token has a control character")
	}
	t := &token{header: "Bearer " + value}
	if expires.IsZero() {
		return t, nil
	}
	life := time.Until(expires)
	if life <= 0 {
		life, expires = grace, time.Now().Add(grace)
	}
	t.renewAt, t.unsafeAt, t.expires = expires.Add(-min(life/4, renewAhead)), expires.Add(-min(life/10, safetyMargin)), expires
	return t, nil
}

// A stage is how far a token is through its life.
type stage int

const (
	fresh  stage = iota
	ageing       // good to use, and due for renewal
	unsafe       // to be used only if renewal fails
	spent
)

// stage returns t's stage, and why it would be renewed. t may be nil.
func (t *token) stage() (s stage, reason string) {
	switch {
	case t == nil:
		return spent, "first"
	case t.rejected:
		return spent, "rejected"
	case t.expires.IsZero():
		return fresh, ""
	}
	switch now := time.Now(); {
	case now.Before(t.renewAt):
		return fresh, ""
	case now.Before(t.unsafeAt):
		return ageing, "expiring"
	case now.Before(t.expires):
		return unsafe, "expiring"
	}
	return spent, "expired"
}
