package table_test

import (
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel/internal/table"
)

type value struct{ troubled bool }

func (v *value) Troubled() bool { return v.troubled }

func key(i int) table.Key { return table.Named(strconv.Itoa(i)) }

func TestAFloodOfKeysDisplacesOnlyItsOwnKind(t *testing.T) {
	var entries table.Table[value]
	assert.True(t, entries.Empty())
	pinned, troubled, busy := entries.Pin(table.Named("pinned")), entries.Get(table.Named("troubled")), entries.Get(table.Named("busy"))
	troubled.Value.troubled = true
	idle := entries.Get(table.Named("idle"))

	for i := range 6 * table.Capacity {
		entries.Get(key(i))
		if i == 1000 {
			entries.Find(table.Named("busy"))
		}
	}
	assert.Len(t, entries.Entries(), table.Capacity)
	for _, kept := range []*table.Entry[value]{pinned, troubled, busy} {
		assert.Same(t, kept, entries.Find(table.Named(kept.Name)), kept.Name)
	}
	assert.Nil(t, entries.Find(table.Named("idle")))
	assert.False(t, idle.Pin())
}

func TestPinnedEntriesMayOverflowUntilTheyAreFree(t *testing.T) {
	var entries table.Table[value]
	var pinned []*table.Entry[value]
	for i := range table.Capacity + 100 {
		pinned = append(pinned, entries.Pin(key(i)))
	}
	assert.Len(t, entries.Entries(), table.Capacity+100)
	for _, e := range pinned {
		e.Unpin()
	}
	entries.Get(key(-1))
	assert.Len(t, entries.Entries(), table.Capacity)
}

func TestAMostlyPinnedTableKeepsItsBound(t *testing.T) {
	var entries table.Table[value]
	for i := range table.Capacity {
		if e := entries.Get(key(i)); i%20 != 0 {
			e.Pin()
		}
	}
	for i := range 100 {
		entries.Get(key(-1 - i))
		require.Len(t, entries.Entries(), table.Capacity)
	}
}

func TestAPinnedEntryIsTheOnlyOneForItsKey(t *testing.T) {
	var entries table.Table[value]
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for i := range 3 * table.Capacity {
				k := key(i % (table.Capacity * 3 / 2))
				e := entries.Pin(k)
				if entries.Find(k) != e {
					t.Errorf("%s was evicted while pinned", e.Name)
				}
				e.Unpin()
			}
		})
	}
	all.Wait()
}

func TestOrigin(t *testing.T) {
	for text, want := range map[string]string{
		"https://user:pw@API.test/path?q": "https://api.test:443",
		"http://api.test:":                "http://api.test:80",
		"http://api.test:0080":            "http://api.test:80",
		"http://ÉCOLE.test":               "http://école.test:80",
		"https://[::A]":                   "https://[::a]:443",
		"https://[::1]:8443":              "https://[::1]:8443",
		"http://api.test:0":               "http://api.test:0",
		"http://api.test:99999":           "http://api.test:99999",
		"ws://API.test:1/x":               "ws://api.test:1",
	} {
		u, err := url.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, table.Origin(u).String())
	}
	assert.Empty(t, table.Origin(nil).String())

	long := strings.Repeat("x", 1<<20)
	assert.Less(t, len(table.Origin(&url.URL{Scheme: "http", Host: long}).String()), 200)
	assert.NotEqual(t, table.Named(long+"a"), table.Named(long+"b"))
}

func FuzzOriginAgreesWithNetURL(f *testing.F) {
	for _, seed := range []string{"https://a.test", "http://A.test:81", "http://[::1%25eth0]:80", "http://:80", "x://y"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := url.Parse(text)
		if err != nil {
			return
		}
		origin := table.Origin(u)
		if host, port, ok := origin.HostPort(); ok {
			assert.Equal(t, strings.ToLower(u.Hostname()), host)
			if stated, err := strconv.Atoi(u.Port()); err == nil {
				assert.EqualValues(t, stated, port)
			}
			assert.Equal(t, u.Scheme+"://"+net.JoinHostPort(host, strconv.Itoa(int(port))), origin.String())
		}
	})
}
