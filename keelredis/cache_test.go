package keelredis_test

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel/cache"
)

func TestMembersShareEntriesByCredentialAndDropThemTogether(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		caching := func() *member {
			store, w := f.store()
			return newMember(t, w, &f.host, &cache.Policy{TTL: time.Minute, Store: store})
		}
		a, b := caching(), caching()
		ask := func(m *member, method, user string) string {
			defer synctest.Sleep(ms)
			body, err := m.do(t.Context(), method, api, "Authorization", user)
			require.NoError(t, err)
			return body
		}
		assert.Equal(t, "answer 1", ask(a, http.MethodGet, "alice"))
		assert.Equal(t, "answer 1", ask(b, http.MethodGet, "alice"))
		assert.EqualValues(t, 1, b.trips.Load())
		assert.Equal(t, "answer 2", ask(b, http.MethodGet, "bob"))

		ask(a, http.MethodPut, "carol")
		assert.Equal(t, "answer 4", ask(b, http.MethodGet, "alice"))
		assert.Equal(t, "answer 4", ask(a, http.MethodGet, "alice"))
		assert.Equal(t, "answer 5", ask(a, http.MethodGet, "bob"))
		synctest.Sleep(time.Minute)
		assert.Equal(t, "answer 6", ask(b, http.MethodGet, "bob"))
	})
}

func TestAnEntryFetchedAcrossADropIsIgnored(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, _ := f.store()
		resources := make([]string, 300)
		for i := range resources {
			resources[i] = strconv.Itoa(i)
		}
		require.NoError(t, store.DropEntries(t.Context(), resources...))
		synctest.Sleep(sec)
		for resource, elapsed := range map[string]time.Duration{"0": 2 * sec, "299": 2 * sec, "1": 999 * ms} {
			entry := cache.Entry{Resource: resource, Variant: "a", Value: []byte("x \x00\xff"), TTL: time.Hour, Elapsed: elapsed}
			require.NoError(t, store.SetEntry(t.Context(), entry))
			value, err := store.GetEntry(t.Context(), resource, "a")
			require.NoError(t, err)
			if elapsed > sec {
				assert.Nil(t, value)
			} else {
				assert.Equal(t, entry.Value, value)
			}
		}
	})
}
