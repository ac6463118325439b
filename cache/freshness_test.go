package cache_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
)

func TestLifetimes(t *testing.T) {
	const never = 0
	midnight := func(now time.Time) time.Time { return now.UTC().Truncate(24*time.Hour).AddDate(0, 0, 1) }
	for name, c := range map[string]struct {
		policy *cache.Policy
		reply  httptestutil.Reply
		want   time.Duration
	}{
		"no headers":            {nil, ok("x"), never},
		"max-age":               {nil, ok("x", `Cache-Control: Private, MAX-AGE="60"`, "Expires: 0"), time.Minute},
		"two max-ages":          {nil, ok("x", forAMinute, "Cache-Control: max-age=5"), 5 * time.Second},
		"bad max-age":           {nil, ok("x", "Cache-Control: max-age=-5", "Expires: "+date(time.Hour)), never},
		"quoted max-age":        {nil, ok("x", `Cache-Control: a="\", max-age=60"`), never},
		"s-maxage":              {nil, ok("x", "Cache-Control: s-maxage=60"), never},
		"Age":                   {nil, ok("x", forAMinute, "Age: 45, 0"), 15 * time.Second},
		"old Date":              {nil, ok("x", forAMinute, "Date: "+date(-20*time.Second)), 40 * time.Second},
		"Expires":               {nil, ok("x", "Expires: "+date(time.Hour)), time.Hour},
		"Expires, fast clock":   {nil, ok("x", "Date: "+date(time.Hour), "Expires: "+date(2*time.Hour)), time.Hour},
		"Expires, ANSI C":       {nil, ok("x", "Expires: Sat Jan  1 01:00:00 2000"), time.Hour},
		"Expires, other zone":   {nil, ok("x", "Expires: Sat, 01 Jan 2000 11:00:00 UTC"), never},
		"Expires, short hour":   {nil, ok("x", "Expires: Sat, 01 Jan 2000 1:00:00 GMT"), never},
		"heuristic":             {nil, ok("x", "Last-Modified: "+date(-10*time.Hour)), time.Hour},
		"heuristic, capped":     {nil, ok("x", "Last-Modified: "+date(-9999*time.Hour)), 24 * time.Hour},
		"heuristic, 403":        {nil, reply(403, "x", "Last-Modified: "+date(-time.Hour)), never},
		"heuristic, Pragma":     {nil, ok("x", "Last-Modified: "+date(-time.Hour), "Pragma: no-cache"), never},
		"heuristic, public":     {nil, reply(599, "x", "Last-Modified: "+date(-10*time.Hour), "Cache-Control: public"), time.Hour},
		"no-cache":              {nil, ok("x", forAMinute, "Cache-Control: no-cache"), never},
		"no-store":              {nil, ok("x", forAMinute, "Cache-Control: no-store"), never},
		"no-store, open quote":  {nil, ok("x", `Cache-Control: max-age=60, a="b, no-store`), never},
		"must-understand":       {nil, ok("x", forAMinute, "Cache-Control: no-store, must-understand"), time.Minute},
		"not understood":        {nil, reply(299, "x", forAMinute, "Cache-Control: must-understand"), never},
		"Vary on all":           {nil, ok("x", forAMinute, "Vary: A, *"), never},
		"204":                   {nil, reply(204, "", forAMinute), time.Minute},
		"503 with a lifetime":   {nil, reply(503, "x", forAMinute), time.Minute},
		"206":                   {nil, reply(206, "x", forAMinute), never},
		"TTL":                   {&cache.Policy{TTL: time.Hour}, ok("x", "Age: 100"), time.Hour},
		"TTL over max-age":      {&cache.Policy{TTL: time.Second}, ok("x", forAMinute), time.Second},
		"TTL over no-cache":     {&cache.Policy{TTL: time.Hour}, ok("x", "Cache-Control: no-cache"), time.Hour},
		"TTL under no-store":    {&cache.Policy{TTL: time.Hour}, ok("x", "Cache-Control: no-store"), never},
		"TTL and a 404":         {&cache.Policy{TTL: time.Hour}, reply(404, "x"), never},
		"TTL and a 500":         {&cache.Policy{TTL: time.Hour}, reply(500, "x"), never},
		"TTL and a 202":         {&cache.Policy{TTL: time.Hour}, reply(202, "x"), never},
		"TTL and events":        {&cache.Policy{TTL: time.Hour}, ok("x", "Content-Type: text/event-stream"), never},
		"Until":                 {&cache.Policy{Until: midnight}, ok("x"), 24 * time.Hour},
		"Until and TTL":         {&cache.Policy{Until: midnight, TTL: time.Hour}, ok("x"), time.Hour},
		"Until, already passed": {&cache.Policy{Until: func(time.Time) time.Time { return time.Time{} }}, ok("x"), never},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				if c.policy != nil {
					r.use(c.policy)
				}
				r.Script(c.reply)
				r.get()
				if c.want != never {
					time.Sleep(c.want - time.Millisecond)
					assert.True(t, r.get().cached())
					time.Sleep(time.Millisecond)
				}
				assert.False(t, r.get().cached())
			})
		})
	}
}

func TestAgeCountsTheFetchAndTheStay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(httptestutil.Delay(2*time.Second, ok("x", forAMinute, "Age: 10")))
		r.get()
		time.Sleep(5 * time.Second)
		assert.Equal(t, "17", r.get().Header.Get("Age"))
	})
}

func TestRequestDirectives(t *testing.T) {
	for _, c := range []struct {
		header string
		age    time.Duration
		want   string
	}{
		{"Cache-Control: no-cache", 0, "new"},
		{"cache-control: no-store", 0, "new"},
		{"Pragma: no-cache", 0, "new"},
		{"Cache-Control: max-age=0", 0, "new"},
		{"Cache-Control: max-age=30", 29, "old"},
		{"Cache-Control: max-age=30", 31, "new"},
		{"Cache-Control: min-fresh=30", 29, "old"},
		{"Cache-Control: min-fresh=30", 31, "new"},
		{"Cache-Control: max-stale=30", 89, "old"},
		{"Cache-Control: max-stale=30", 91, "new"},
		{"Cache-Control: max-stale", 9999, "old"},
		{"Cache-Control: only-if-cached", 59, "old"},
		{"Cache-Control: only-if-cached", 61, ""},
		{`If-Match: "a"`, 0, "new"},
		{"Upgrade: websocket", 0, "new"},
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Script(ok("old", forAMinute), ok("new", forAMinute))
			r.get()
			time.Sleep(c.age * time.Second)
			assert.Equal(t, c.want, r.get(c.header).body, "%v", c)
		})
	}
}

func TestRevalidationUpdatesTheHeadersAndKeepsTheBody(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.Script(
			ok("body", forAMinute, `ETag: "a"`, "Last-Modified: "+date(0), "X-Kept: 1", "X-New: 1", "Age: 50"),
			reply(304, "", `ETag: W/"a"`, "X-New: 2", "Content-Encoding: br", "Set-Cookie: s=1"),
		)
		r.get()
		time.Sleep(time.Minute)
		confirmed := r.get()
		assert.Equal(t, "s=1", confirmed.Header.Get("Set-Cookie"))
		time.Sleep(59 * time.Second)
		later := r.get()
		assert.Empty(t, later.Header.Get("Set-Cookie"))
		for _, a := range []answer{confirmed, later} {
			assert.Equal(t, 200, a.StatusCode)
			assert.Equal(t, "body", a.body)
			assert.Equal(t, "12", a.Header.Get("X-Kept")+a.Header.Get("X-New")+a.Header.Get("Content-Encoding"))
		}
		assert.Equal(t, []string{"revalidated", "fresh"}, r.reasons(cache.Hit))
		sent := r.Requests()[1].Header
		assert.Equal(t, `"a"`, sent.Get("If-None-Match"))
		assert.Equal(t, date(0), sent.Get("If-Modified-Since"))
	})
}

func TestA304ForAnotherVersionIsFetchedInFull(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(ok("a", `ETag: "a"`), reply(304, "", `ETag: "b"`), ok("b", `ETag: "b"`))
		r.get()
		assert.Equal(t, "b", r.get().body)
		assert.Empty(t, r.Requests()[2].Header.Get("If-None-Match"))
	})
}

func TestStaleIfError(t *testing.T) {
	for name, c := range map[string]struct {
		setting time.Duration
		stored  string
		asked   string
		failure http.Handler
		stale   bool
	}{
		"off":                  {0, "", "", reply(503, ""), false},
		"503":                  {time.Hour, "", "", reply(503, "down", forAMinute), true},
		"429":                  {time.Hour, "", "", reply(429, ""), true},
		"dropped":              {time.Hour, "", "", httptestutil.Drop(), true},
		"404":                  {time.Hour, "", "", reply(404, ""), false},
		"too old":              {time.Minute, "", "", reply(503, ""), false},
		"response's directive": {0, "stale-if-error=61", "", reply(500, ""), true},
		"request's directive":  {0, "", "stale-if-error=61", reply(500, ""), true},
		"must-revalidate":      {time.Hour, "must-revalidate", "", reply(503, ""), false},
		"request's no-cache":   {time.Hour, "", "no-cache", reply(503, ""), false},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, r *rig) {
				r.use(&cache.Policy{StaleIfError: c.setting})
				r.Script(ok("good", forAMinute, "Cache-Control: "+c.stored), c.failure)
				r.get()
				time.Sleep(2 * time.Minute)
				for range 2 {
					a := r.try(t.Context(), "GET", "/", "Cache-Control: "+c.asked)
					assert.Equal(t, c.stale, a.body == "good")
				}
			})
		})
	}
}

func TestTheLastGoodAnswerCoversAnOpenCircuitAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{StaleIfError: time.Hour}, &keel.Breaker{ConsecutiveFailures: 1, BreakFor: 2 * time.Second, Hold: time.Minute})
		r.Script(ok("first"), ok("last"), reply(500, ""))
		start := time.Now()
		for _, want := range []string{"first", "last", "last", "last"} {
			assert.Equal(t, want, r.get().body)
		}
		assert.Equal(t, 3, r.Count())
		assert.Zero(t, time.Since(start))
		assert.Equal(t, []string{"stale_if_error", "stale_if_error"}, r.reasons(cache.Hit))
	})
}

func TestAnOutdatedAnswerIsNotTheLastGoodOne(t *testing.T) {
	for _, newer := range []httptestutil.Reply{
		reply(403, ""), ok("new", "Cache-Control: no-store"), reply(304, "", "Cache-Control: no-store"),
	} {
		for _, store := range []cache.Store{nil, newStore()} {
			inBubble(t, func(t *testing.T, r *rig) {
				r.use(&cache.Policy{StaleIfError: time.Hour, Store: store})
				r.Script(ok("old", `ETag: "a"`), newer, reply(503, ""))
				r.get()
				r.get()
				assert.Equal(t, 503, r.get().StatusCode)
			})
		}
	}
}

func TestAFallbackBelowIsNotStored(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{TTL: time.Hour}, &keel.Fallback{Respond: keel.Static(200, "text/plain", "sorry")})
		r.Script(reply(503, ""), ok("real"))
		assert.Equal(t, "sorry", r.get().body)
		assert.Equal(t, "real", r.get().body)
	})
}

func TestStaleWhileRevalidateRefreshesOnceInTheBackground(t *testing.T) {
	const directives = "Cache-Control: max-age=60, stale-while-revalidate=600"
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.client.Timeout = time.Second // must not end the refresh
		r.Script(ok("old", directives), httptestutil.Hang(), httptestutil.Delay(20*time.Second, ok("new", directives)), ok("newest"))
		r.get()
		time.Sleep(time.Minute)
		assert.Equal(t, "ol", r.get("Range: bytes=0-1").body)
		for range 79 { // the first refresh times out after a minute
			synctest.Sleep(time.Second)
			assert.Equal(t, "old", r.get().body)
		}
		time.Sleep(2 * time.Second)
		assert.Equal(t, "new", r.get().body)
		assert.Equal(t, 3, r.Count())
		assert.Empty(t, r.Requests()[1].Header.Get("Range"))
		assert.Equal(t, []string{"failed"}, r.reasons(cache.RefreshFailed))

		time.Sleep(11 * time.Minute)
		assert.Equal(t, "newest", r.get().body)
	})
}
