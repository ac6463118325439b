// Package reauth adds a bearer token to requests, and renews it before it
// expires and when a server rejects it.
package reauth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/credential"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// The kinds of event that a Policy reports.
const (
	Renewed       keel.Kind = "token_renewed"        // Token took Duration
	RenewalFailed keel.Kind = "token_renewal_failed" // Token failed with Err after Duration
	Replayed      keel.Kind = "reauth_replayed"      // the request goes again with a new token
	Declined      keel.Kind = "reauth_declined"      // the 401 goes back to the caller
)

// ErrNoToken matches the error of a call that was not sent because Token failed.
// That error also matches Token's own.
var ErrNoToken = errors.New("no token")

// A Policy authorises requests to its Origins with one shared bearer token.
// After a 401 it gets a new token and, if the body allows, sends the request once
// more. A request that has an Authorization header already passes untouched.
//
// The pointer owns the token: no other Policy ever gets it, not even on a reload.
type Policy struct {
	// Name tells this policy from others in events.
	Name string

	// Origins, such as "https://api.example.com", are all that see the token. The
	// scheme, host and port must match, on each hop of a redirect. Required.
	Origins []string

	// Token gets a new token, and should not answer from a cache of its own. A zero
	// expires means that it lasts until it is rejected. All callers share one call
	// of Token; ctx has the values of the first, but does not end when that one
	// leaves. Requests that Token makes with ctx get no token. Required.
	Token func(ctx context.Context) (token string, expires time.Time, err error)

	// Timeout limits one call of Token. Zero means 30s.
	Timeout time.Duration

	keeper state.Cell[keeper]
}

func (p *Policy) effective() *Policy { return settings.Copy(&Policy{Timeout: 30 * time.Second}, p) }

// String returns the effective settings.
func (p *Policy) String() string {
	shown := p.effective()
	shown.Origins = credential.Printable(p.Origins, parseOrigin)
	return settings.Describe("reauth.Policy", shown)
}

// Wrap implements keel.Policy.
func (p *Policy) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("reauth.Policy", next)
	check.That(len(p.Origins) > 0, "Origins", "is empty, but must list where the token may go")
	origins := make(map[table.Key]bool, len(p.Origins))
	for i, text := range p.Origins {
		u, problem := parseOrigin(text)
		check.That(problem == "", "Origins", fmt.Sprintf("entry %d %s", i+1, problem))
		origins[table.Origin(u)] = true
	}
	check.That(p.Token != nil, "Token", "is nil")
	check.Duration("Timeout", p.Timeout)
	for layer := range call.Layers(next) {
		doer, redirects := layer.(call.Redirector)
		check.That(!redirects || doer.ConfineAuthorization(), "",
			"cannot keep its token from the redirects of a Doer that is not an *http.Client; use Chain.Wrap on its transport")
	}
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &transport{
		Layer:   call.Over(next),
		policy:  p.effective(),
		origins: origins,
		keeper:  &p.keeper,
		events:  keel.NewReporter(next, "reauth", p.Name),
	}, nil
}

func parseOrigin(text string) (u *url.URL, problem string) {
	if u, problem = credential.ParseRecipient(text); u != nil && u.Path != "" && u.Path != "/" {
		return nil, "cannot have a path"
	}
	return u, problem
}

type transport struct {
	call.Layer
	policy  *Policy
	origins map[table.Key]bool
	keeper  *state.Cell[keeper]
	events  keel.Reporter
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !t.origins[table.Origin(req.URL)] || hasAuthorization(req) || t.keeper.Get().madeByToken(req) {
		return t.Send(req)
	}
	c := call.Begin(req)
	token, err := t.token(c)
	if err != nil {
		upload.Close(req)
		return nil, err
	}

	sent, attempt := replay.Start(c.Req, true) // a 401 needs no trace to show that nothing was done
	resp, err := t.send(sent, token)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	return t.replay(c, attempt, token, resp)
}

// replay answers a 401. If the request cannot go again, the 401 is the answer.
func (t *transport) replay(c call.Call, attempt replay.Attempt, old *token, rejection *http.Response) (*http.Response, error) {
	decline := func(reason string, err error) (*http.Response, error) {
		t.events.Report(c.Req, keel.Event{Kind: Declined, Level: slog.LevelWarn, Reason: reason, Status: rejection.StatusCode, Err: err})
		return rejection, nil
	}
	switch {
	case !t.keeper.Get().reject(old):
		return decline("new_token", nil)
	case !replay.Rewindable(c.Req):
		return decline("one_shot_body", nil)
	case !replay.Idempotent(c.Req) && !replay.TurnedAway(rejection):
		return decline("not_idempotent", nil)
	}

	// This frees a slot or connection that Token may need.
	replay.Keep(rejection, replay.DrainTime)
	token, err := t.token(c)
	if err != nil && c.Ended() {
		return nil, err
	} else if err != nil {
		return decline("no_token", err)
	}
	again := *c.Req
	if err := attempt.Rewind(&again); err != nil {
		return decline("rewind_failed", err)
	}
	t.events.Report(c.Req, keel.Event{Kind: Replayed, Level: slog.LevelInfo, Reason: "rejected", Status: rejection.StatusCode})
	resp, err := t.send(&again, token)
	switch {
	case keel.IsRefusal(err):
		return decline("refused", err)
	case err == nil && resp.StatusCode == http.StatusUnauthorized:
		rejection = resp
		return decline("new_token", nil)
	}
	return resp, err
}

// send passes on a copy of req with token. The caller's own request never holds
// it, so http.Client cannot copy it to the next hop of a redirect.
func (t *transport) send(req *http.Request, token *token) (*http.Response, error) {
	authorised := *req
	authorised.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(authorised.Header, req.Header)
	authorised.Header["Authorization"] = []string{token.header}
	resp, err := t.Send(&authorised)
	if err == nil && resp.StatusCode != http.StatusUnauthorized && !token.accepted.Load() {
		token.accepted.Store(true)
	}
	return resp, err
}

func hasAuthorization(req *http.Request) bool {
	for name, values := range req.Header { // the caller may have set the map directly, in any case
		if strings.EqualFold(name, "Authorization") && len(values) > 0 && values[0] != "" {
			return true
		}
	}
	return false
}
