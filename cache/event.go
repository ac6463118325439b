package cache

import (
	"log/slog"
	"net/http"

	"github.com/keel/keel"
)

// The kinds of event that a Policy reports. The docs list their reasons.
const (
	Hit           keel.Kind = "cache_hit"            // answered from an entry whose age is Duration
	Miss          keel.Kind = "cache_miss"           // a GET or HEAD was not answered from an entry
	Stored        keel.Kind = "cache_stored"         // a response with Status became an entry
	NotStored     keel.Kind = "cache_not_stored"     // a response with Status did not
	Invalidated   keel.Kind = "cache_invalidated"    // a write dropped its URL's entries
	Disabled      keel.Kind = "cache_disabled"       // nothing more is cached for Origin
	RefreshFailed keel.Kind = "cache_refresh_failed" // a fetch that no caller awaited ended in Status or Err
	StoreFailed   keel.Kind = "cache_store_failed"   // the Store gave Err, and the call went on without it
)

// A use is one way for an entry to answer a request.
type use struct {
	reason      string
	cacheStatus string // RFC 9211
	level       slog.Level
}

func useFresh() use    { return use{"fresh", "keel; hit", slog.LevelDebug} }
func useMaxStale() use { return use{"max_stale", "keel; hit; detail=max-stale", slog.LevelDebug} }
func useShared() use   { return use{"shared", "keel; fwd=miss; collapsed", slog.LevelDebug} }
func useRevalidated() use {
	return use{"revalidated", "keel; fwd=stale; fwd-status=304", slog.LevelDebug}
}

func useWhileRevalidating() use {
	return use{"stale_while_revalidate", "keel; hit; detail=stale-while-revalidate", slog.LevelDebug}
}

func useOnError() use {
	return use{"stale_if_error", "keel; hit; detail=stale-if-error", slog.LevelWarn}
}

// Why a request missed.
const (
	missAbsent  = "absent"
	missStale   = "stale"
	missRequest = "request" // its directives, preconditions or range ruled the entry out
)

// Why a response was not stored.
const (
	skipNoStore     = "no_store"
	skipUncacheable = "uncacheable"
	skipVary        = "vary"
	skipStream      = "stream"
	skipTooLarge    = "too_large"
	skipBusy        = "busy"
	skipIncomplete  = "incomplete"
	skipIndirect    = "indirect"
	skipSuperseded  = "superseded"

	credentialsBelow = "credentials_below" // also why later requests miss
)

// note reports a routine event.
func (t *transport) note(req *http.Request, kind keel.Kind, reason string, status int) {
	if t.events.Listening(req.Context()) {
		t.events.Report(req, keel.Event{Kind: kind, Reason: reason, Level: slog.LevelDebug, Status: status})
	}
}

// warn reports trouble.
func (t *transport) warn(req *http.Request, kind keel.Kind, reason string, status int, err error) {
	t.events.Report(req, keel.Event{Kind: kind, Reason: reason, Level: slog.LevelWarn, Status: status, Err: err})
}
