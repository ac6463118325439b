package cache_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/internal/state"
)

func TestAllBadSettingsAreReported(t *testing.T) {
	_, err := (&cache.Policy{
		MaxBytes: -1, MaxEntryBytes: -1, TTL: -1, StaleIfError: -1,
		CredentialHeaders: []string{"X-Shop", "X-Pin: s3cret"}, Store: (*mapStore)(nil),
	}).Wrap(http.DefaultTransport)
	for _, field := range []string{"MaxBytes", "MaxEntryBytes", "TTL", "StaleIfError", "CredentialHeaders", "Store"} {
		assert.ErrorContains(t, err, "cache.Policy."+field+" ")
	}
	assert.NotContains(t, err.Error(), "s3cret")

	_, err = (&cache.Policy{MaxBytes: 10, MaxEntryBytes: 11}).Wrap(http.DefaultTransport)
	assert.ErrorContains(t, err, "more than MaxBytes")
	_, err = (*cache.Policy)(nil).Wrap(nil)
	assert.ErrorContains(t, err, "is nil")
	assert.ErrorContains(t, err, "nil RoundTripper")
}

func TestStringShowsEffectiveSettings(t *testing.T) {
	assert.Equal(t, "cache.Policy{MaxBytes: 67108864, MaxEntryBytes: 4194304}", (&cache.Policy{}).String())
	assert.Equal(t, "cache.Policy{MaxBytes: 1000, MaxEntryBytes: 1000, TTL: 1s}",
		(&cache.Policy{MaxBytes: 1000, TTL: time.Second}).String())
}

func TestHitsSaySoAndAreTheCallersToChange(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		r := newRig(t, cfg.NewServer(t, ok("one", forAMinute, "X-A: 1", "Cache-Status: cdn; hit").Trailer("X-Sum", "7")), &cache.Policy{})
		first := r.get()
		assert.False(t, first.cached())
		assert.Equal(t, "7", first.Trailer.Get("X-Sum"))
		first.Header["X-A"][0] = "changed"
		for range 2 {
			hit := r.get()
			assert.True(t, hit.cached())
			assert.Equal(t, "200 OK", hit.Status)
			assert.Equal(t, "one", hit.body)
			assert.EqualValues(t, 3, hit.ContentLength)
			assert.NotEmpty(t, hit.Header.Get("Age"))
			assert.Equal(t, []string{"cdn; hit", "keel; hit"}, hit.Header["Cache-Status"])
			assert.Equal(t, "1", hit.Header.Get("X-A"))
			assert.Equal(t, "7", hit.Trailer.Get("X-Sum"))
			hit.Header["X-A"][0], hit.Trailer["X-Sum"][0] = "changed", "changed"
		}
		assert.Equal(t, 1, r.Count())
		assert.Equal(t, []string{"absent"}, r.reasons(cache.Miss))
		assert.Equal(t, []string{"fresh", "fresh"}, r.reasons(cache.Hit))
	})
}

func TestACancelledCallGetsNoHit(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(ok("one", forAMinute))
		r.get()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, r.try(ctx, http.MethodGet, "/").err, context.Canceled)
	})
}

func TestWritesInvalidateForEveryone(t *testing.T) {
	for _, c := range []struct {
		method  string
		reply   httptestutil.Reply
		path    string
		dropped bool
	}{
		{"POST", ok(""), "/", true},
		{"PUT", reply(204, ""), "/", true},
		{"M-SEARCH", ok(""), "/", true},
		{"POST", reply(201, "", "Location: /"), "/other", true},
		{"PATCH", ok("", "Content-Location: ./"), "/other", true},
		{"POST", ok(""), "/other", false},
		{"DELETE", reply(500, ""), "/", false},
		{"OPTIONS", ok(""), "/", false},
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			callers := [][]string{{}, {"Authorization: a"}, {"Authorization: a", "X-Shape: round"}}
			r.Script(ok("old", forAMinute, "Vary: X-Shape"))
			for _, headers := range callers {
				r.get(headers...)
			}
			r.Script(c.reply, ok("new", forAMinute))
			r.do(c.method, c.path, "Authorization: b")
			for _, headers := range callers {
				assert.Equal(t, c.dropped, r.get(headers...).body == "new", "%v %v", c, headers)
			}
		})
	}
}

func TestAWriteCannotInvalidateAnotherOrigin(t *testing.T) {
	other := httptestutil.NewServer(t, ok("one", forAMinute))
	policy := &cache.Policy{}
	reader := newRig(t, other, policy)
	reader.get()
	newRig(t, httptestutil.NewServer(t, reply(201, "", "Location: "+other.URL+"/")), policy).do("POST", "/")
	assert.True(t, reader.get().cached())
}

func TestInvalidateDropsByURL(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		policy := &cache.Policy{TTL: time.Hour}
		r.use(policy)
		r.get("Cookie: a=1")
		r.do("GET", "/?page=2")
		require.NoError(t, policy.Invalidate(t.Context(), strings.ToUpper(r.URL)+"#top"))
		assert.False(t, r.get("Cookie: a=1").cached())
		assert.True(t, r.do("GET", "/?page=2").cached())

		err := policy.Invalidate(t.Context(), r.URL, "/relative?s3cret")
		assert.EqualError(t, err, "keel: cache: URL 2 to invalidate is not a valid absolute URL")
	})
}

func TestAFetchThatAWriteOvertookIsNeitherStoredNorShared(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.Script(httptestutil.Delay(time.Second, ok("old", forAMinute)), ok(""), ok("new", forAMinute))
		slow := r.start(t.Context())
		r.do("PUT", "/")
		assert.Equal(t, "new", r.get().body)
		assert.Equal(t, "old", (<-slow).body)
		assert.Equal(t, "new", r.get().body)
		assert.Equal(t, []string{"superseded"}, r.reasons(cache.NotStored))
	})
}

func TestASlowResponseDoesNotReplaceANewerOne(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(httptestutil.Delay(2*time.Second, ok("old", forAMinute)), ok("new", forAMinute))
		slow := r.start(t.Context())
		time.Sleep(time.Second)
		r.get("Cache-Control: no-cache")
		<-slow
		assert.Equal(t, "new", r.get().body)
	})
}

// update gives r a new policy that inherits from the one that it has, as a registry does.
func (r *rig) update(old http.RoundTripper, policy *cache.Policy) http.RoundTripper {
	next, err := policy.Wrap(r.Client().Transport)
	require.NoError(r.t, err)
	next.(state.Heir).Inherit(old)
	r.client = &http.Client{Transport: next}
	return next
}

func TestEntriesSurviveAnUpdateUnderTheNewSettings(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(ok(strings.Repeat("x", 10<<10)))
		first := &cache.Policy{TTL: time.Hour}
		transport := r.update(nil, first)
		for i := range 10 {
			r.do("GET", "/"+strconv.Itoa(i))
		}
		r.update(transport, &cache.Policy{TTL: time.Minute, MaxBytes: 30 << 10})
		assert.True(t, r.do("GET", "/9").cached())
		assert.True(t, r.do("GET", "/8").cached())
		assert.Equal(t, 504, r.do("GET", "/7", "Cache-Control: only-if-cached").StatusCode)

		require.NoError(t, first.Invalidate(t.Context(), r.URL+"/8"))
		assert.False(t, r.do("GET", "/8").cached(), "the old pointer still controls the entries")
		time.Sleep(time.Minute)
		assert.False(t, r.do("GET", "/9").cached())
	})
}

func TestARegistryUpdateKeepsEntries(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		registry, err := keel.NewRegistry(r.Transport(), keel.Routes{"*": keel.NewChain(&cache.Policy{TTL: time.Hour})})
		require.NoError(t, err)
		r.client = registry.Client()
		r.get()
		require.NoError(t, registry.Update(keel.Routes{"*": keel.Standard().Outside(&cache.Policy{TTL: time.Minute})}))
		assert.True(t, r.get().cached())
	})
}

func TestListingAHeaderHidesWhatWasStoredWithoutIt(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(echo("X-Shop"))
		transport := r.update(nil, &cache.Policy{})
		r.get("X-Shop: alice")
		r.update(transport, &cache.Policy{CredentialHeaders: []string{"X-Shop"}})
		assert.Empty(t, r.get().body)
	})
}

func TestTheLayersBelowStillSeeTheCall(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{}, &keel.Retry{})
		r.Script(reply(503, ""), ok("one", forAMinute))
		assert.Equal(t, 2, keel.Attempt(r.get().Request))

		r.Script(reply(503, "busy", "Retry-After: 5"))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		assert.Equal(t, "busy", r.try(ctx, "GET", "/busy").body, "Retry knows that the wait would pass the deadline")

		r.use(&cache.Policy{}, &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour}, &keel.Timeout{Headers: time.Hour})
		r.Script(httptestutil.Hang())
		assert.ErrorIs(t, r.try(ctx, "GET", "/").err, context.DeadlineExceeded)
		assert.ErrorIs(t, r.try(t.Context(), "GET", "/").err, keel.ErrCircuitOpen, "a missed deadline is a failure")
	})
}
