package cache_test

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
)

var errDown = errors.New("store is down")

// inFleet runs test with two processes that share a Store and a server.
func inFleet(t *testing.T, test func(t *testing.T, a, b *rig, store *mapStore)) {
	inBubble(t, func(t *testing.T, a *rig) {
		store := newStore()
		a.use(&cache.Policy{Store: store})
		test(t, a, newRig(t, a.Server, &cache.Policy{Store: store}), store)
	})
}

func TestProcessesShareEntriesAndInvalidation(t *testing.T) {
	inFleet(t, func(t *testing.T, a, b *rig, store *mapStore) {
		a.Script(echo("Authorization", "Vary: X-Shape"))
		callers := [][]string{{"Authorization: alice"}, {"Authorization: bob"}, {"Authorization: bob", "X-Shape: round"}}
		for _, headers := range callers {
			a.get(headers...)
		}
		for i, trips := range []int{1, 1, 2} {
			store.trips = 0
			hit := b.get(callers[i]...)
			assert.True(t, hit.cached())
			assert.Equal(t, callers[i][0], "Authorization: "+hit.body)
			assert.Equal(t, trips, store.trips)
		}

		store.trips = 0
		b.do(http.MethodDelete, "/")
		assert.Equal(t, 1, store.trips)
		for _, headers := range callers {
			assert.False(t, a.get(headers...).cached())
		}

		require.NoError(t, (&cache.Policy{Store: store}).Invalidate(t.Context(), a.URL))
		assert.False(t, a.get(callers[0]...).cached())
	})
}

func TestAWriteElsewhereOvertakesAFetch(t *testing.T) {
	inFleet(t, func(t *testing.T, a, b *rig, _ *mapStore) {
		a.Script(httptestutil.Delay(2*time.Second, ok("old", forAMinute)), ok(""), ok("new", forAMinute))
		slow := a.start(t.Context())
		time.Sleep(time.Second)
		b.do(http.MethodPut, "/")
		<-slow
		assert.Equal(t, "new", a.get().body)
	})
}

func TestSharedEntriesExpireOnceTheyAreOfNoUse(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"X-Nothing: more":                          time.Minute,
		"Cache-Control: stale-if-error=60":         2 * time.Minute,
		`ETag: "a"`:                                61 * time.Minute,
		"Cache-Control: stale-if-error=9999999999": 30 * 24 * time.Hour,
	} {
		inFleet(t, func(t *testing.T, a, _ *rig, store *mapStore) {
			a.Script(ok("x", forAMinute, header))
			a.get()
			require.Len(t, store.entries, 1)
			for _, e := range store.entries {
				assert.Equal(t, want, e.TTL, header)
			}
		})
	}
}

func TestAStoreSeesNothingOfTheRequestAndBadValuesMiss(t *testing.T) {
	inFleet(t, func(t *testing.T, a, b *rig, store *mapStore) {
		const path = "/s3cret?key=s3cret"
		headers := []string{"Authorization: s3cret", "X-Shape: s3cret"}
		a.Script(ok(path, forAMinute, "Vary: X-Shape", "Location: "+path, "Content-Location: "+path, "Link: <"+path+">"))
		a.do("GET", path, headers...)
		assert.Equal(t, path, b.do("GET", path, headers...).Header.Get("Content-Location"))
		require.Len(t, store.entries, 1)
		for name, e := range store.entries {
			assert.NotContains(t, e.Resource+e.Variant+string(e.Value), "s3cret")
			good := string(e.Value)
			for _, bad := range []string{"", "\x01", "\x02" + good[1:], good[:len(good)-1], good + "x"} {
				e.Value = []byte(bad)
				store.entries[name] = e
				assert.False(t, b.do("GET", path, headers...).cached())
			}
		}
	})
}

func TestCallsGoOnFromMemoryWhileTheStoreFails(t *testing.T) {
	inFleet(t, func(t *testing.T, a, b *rig, store *mapStore) {
		a.Script(ok("x", forAMinute))
		a.get()
		b.get()
		store.fail(errDown)
		assert.True(t, b.get().cached())
		store.trips = 0
		assert.False(t, b.do("GET", "/new").cached())
		assert.Equal(t, 1, store.trips, "a call does not try a failed Store again")
		assert.True(t, b.do("GET", "/new").cached())
		assert.Equal(t, []string{"get", "get", "get"}, b.reasons(cache.StoreFailed))

		store.fail(nil)
		a.Script(httptestutil.Delay(time.Second, ok("late", forAMinute)))
		slow := a.start(t.Context(), "Cookie: a=1")
		store.fail(errDown)
		assert.Equal(t, "late", (<-slow).body)
		assert.Equal(t, []string{"set"}, a.reasons(cache.StoreFailed))
	})
}

func TestDropsThatTheStoreMissedAreMadeUp(t *testing.T) {
	inFleet(t, func(t *testing.T, a, b *rig, store *mapStore) {
		a.Script(ok("old", forAMinute), ok("new", forAMinute))
		a.get()
		store.fail(errDown)
		a.do(http.MethodPut, "/")
		assert.Equal(t, "new", a.get().body)
		assert.Equal(t, []string{"drop", "get"}, a.reasons(cache.StoreFailed))
		store.fail(nil)
		a.do("GET", "/any")
		assert.Equal(t, "new", b.get().body)
	})
}

func TestTooManyMissedDropsCastDoubtOnAllOlderEntries(t *testing.T) {
	inFleet(t, func(t *testing.T, a, _ *rig, store *mapStore) {
		policy := &cache.Policy{Store: store}
		a.use(policy)
		a.Script(ok("old", forAMinute), ok("new", forAMinute))
		a.get()
		var urls []string
		for i := range 5000 {
			urls = append(urls, a.URL+"/"+strconv.Itoa(i))
		}
		store.fail(errDown)
		assert.ErrorIs(t, policy.Invalidate(t.Context(), append(urls, a.URL)...), errDown)
		store.fail(nil)
		time.Sleep(time.Second)
		assert.Equal(t, "new", a.get().body)
		assert.True(t, a.get().cached())
	})
}

type frozenStore struct{ cache.Store }

func (frozenStore) GetEntry(ctx context.Context, _, _ string) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAFrozenStoreLeavesTheCallTimeToFinish(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{Store: frozenStore{}})
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		assert.NoError(t, r.try(ctx, "GET", "/").err)
		assert.NoError(t, r.try(t.Context(), "GET", "/").err)
	})
}

// An entry as version 1 of the format has it. Deployed Stores hold such bytes, so
// they must never be regenerated: a new format takes a new version.
const (
	goldenResource = "66de4f8545ecf3208e15db66c223c833d138bad6c1f39cfd5a4be0418e493e0d"
	goldenVariant  = "446d990f54c7d7a8031522fdcfd94f0227fd2004aac1bbe5729a42a65d35581e"
	goldenValue    = "01a7f8d886e9b6d8be020d53159bf906b1d90b9ad75b2c1d54cd303e9becccef811ef10ca509d84f12ef849526be22ce" +
		"341dea1f81cd3181740455b439ad1f8afa3bb2c421ec1c2a4512419e923f260ec2e2cf012e11036fe33f1b6250ce1ccd" +
		"ee2e0f92a23141afb6ddf7813b2cef4a868655e9bea7e63d071aeb1243f443199baceb5ffa19d17b2d90db1ce776b08d" +
		"5cea244a7af39510aa7513f64f"
)

func TestVersion1StaysReadable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		value, err := hex.DecodeString(goldenValue)
		require.NoError(t, err)
		require.NoError(t, store.SetEntry(t.Context(), cache.Entry{
			Resource: goldenResource, Variant: goldenVariant, Value: value, TTL: time.Hour,
		}))
		time.Sleep(5 * time.Second)

		policy := &cache.Policy{Store: store, Until: func(now time.Time) time.Time { return now.Add(time.Hour) }}
		transport := overStub(t, policy, func(req *http.Request) *http.Response {
			return stubResponse(req, strings.NewReader("missed"), -1)
		})
		req := newGet(t, "/items?page=2")
		req.Header = http.Header{"Authorization": {"Bearer a"}, "Accept": {"text/plain"}}
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.Header{
			"Cache-Control": {"max-age=60"}, "Vary": {"Accept"}, "X-Two": {"1", "2"},
			"Age": {"5"}, "Cache-Status": {"keel; hit"}, "X-From-Cache": {"1"},
		}, resp.Header)
		assert.Equal(t, http.Header{"X-Sum": {"7"}}, resp.Trailer)
		assert.True(t, resp.Uncompressed)
		body, _ := fetch(t, transport, req)
		assert.Equal(t, "golden", body)
	})
}
