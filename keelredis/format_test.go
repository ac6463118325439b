package keelredis_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/keelredis"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// Members of different releases share one Redis. A change here needs a new version in the keys.
func TestFormatVersion1(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, _ := f.store()
		require.NoError(t, errors.Join(useEveryCommand(t.Context(), store, "raw")...))

		f.host.answer(http.StatusServiceUnavailable, "Retry-After", "30")
		breaker := &keel.Breaker{Name: "payments", ConsecutiveFailures: 1, Store: store}
		newMember(t, nil, &f.host, &keel.RateLimit{Name: "payments", PerSecond: 0.5, Burst: 5, FollowServer: true, Store: store}, breaker).
			timed(t, "Authorization", "alice")
		synctest.Sleep(300 * ms)
		breaker.Isolate("https://isolated.test")
		breaker.Reset("https://reset.test")

		var text strings.Builder
		stored := dump(t, f.admin)
		for _, key := range slices.Sorted(maps.Keys(stored)) {
			fmt.Fprintf(&text, "%s\n\t%s\n", key, stored[key])
		}
		got := regexp.MustCompile(`[A-Z2-7]{16}=`).ReplaceAllString(text.String(), "MEMBER=")
		if *update {
			require.NoError(t, os.WriteFile("testdata/version1.golden", []byte(got), 0o600))
		}
		want, err := os.ReadFile("testdata/version1.golden")
		require.NoError(t, err)
		assert.Equal(t, string(want), got)
	})
}

func TestKeysExpireAndShowNothingOfARequest(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		store, _ := f.store(keelredis.WithPrefix("shop"))
		byToken := func(req *http.Request) string { return req.Header.Get("Authorization") }
		breaker := &keel.Breaker{Name: "s3cret", ConsecutiveFailures: 1, Key: byToken, Store: store}
		m := newMember(t, nil, &f.host,
			&cache.Policy{TTL: time.Minute, Store: store},
			&keel.RateLimit{PerSecond: 1, Burst: 9, FollowServer: true, Key: byToken, Store: store}, breaker)
		f.host.answer(http.StatusOK, "Link", "<?key=s3cret>")
		require.NoError(t, m.get(api+"s3cret?key=s3cret", "Authorization", "s3cret"))
		f.host.answer(http.StatusServiceUnavailable, "Retry-After", "30")
		require.NoError(t, m.get(api+"?key=s3cret", "Authorization", "s3cret"))
		synctest.Sleep(sec)

		lasting := func() (keys []string) {
			stored := dump(t, f.admin)
			assert.NotContains(t, fmt.Sprint(stored), "s3cret")
			for key := range stored {
				assert.Regexp(t, `^shop:v1:\w+:\{[0-9a-f]{32}\}:[\w:]+$`, key)
				if f.admin.TTL(context.Background(), key).Val() == -1 {
					keys = append(keys, key)
				}
			}
			assert.GreaterOrEqual(t, len(stored), 6)
			return keys
		}
		assert.Empty(t, lasting())
		breaker.Isolate("s3cret")
		assert.Len(t, lasting(), 1)
		breaker.Reset("s3cret")
		assert.Empty(t, lasting())
	})
}

// spoil puts junk in each key that there is: as a string, a list, or within the key's own type.
func spoil(t *testing.T, admin *redis.Client, junk string, how uint8) {
	t.Helper()
	ctx := context.Background()
	for key := range dump(t, admin) {
		switch kind := admin.Type(ctx, key).Val(); {
		case how%3 == 1:
			admin.Del(ctx, key)
			admin.LPush(ctx, key, junk)
		case how%3 == 2 && kind == "hash":
			for _, field := range admin.HKeys(ctx, key).Val() {
				admin.HSet(ctx, key, field, junk)
			}
		case how%3 == 2 && kind == "zset":
			admin.ZAdd(ctx, key, redis.Z{Member: junk, Score: 1e300})
		default:
			admin.Set(ctx, key, junk, 0)
		}
	}
}

func FuzzValuesThatCannotBeReadAreMisses(f *testing.F) {
	for how, junk := range []string{"", "junk", "\x00\xff", "nan 1", "1.0 " + strings.Repeat("9", 400), "1 x", strings.Repeat("9", 400) + ".0 1", "d1e9", "0 a=b"} {
		f.Add(junk, uint8(how))
	}
	server := startRedis(f)
	f.Fuzz(func(t *testing.T, junk string, how uint8) {
		onServer(t, server, func(t *testing.T, f *fleet) {
			store, _ := f.store()
			require.NoError(t, errors.Join(useEveryCommand(t.Context(), store, "")...))
			(&keel.Breaker{Store: store}).Reset(api)
			spoil(t, f.admin, junk, how)

			value, err := store.GetEntry(t.Context(), "0d", "0e")
			require.NoError(t, err)
			assert.Nil(t, value)
			require.NoError(t, errors.Join(useEveryCommand(t.Context(), store, "")...))
			value, err = store.GetEntry(t.Context(), "0d", "0e")
			require.NoError(t, err)
			assert.Equal(t, "value", string(value))
		})
	})
}

// A liar answers each script with its words, in place of Redis.
type liar struct {
	wire
	words []any
}

func (l *liar) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		cmd.(*redis.Cmd).SetVal(l.words)
		return nil
	}
}

func FuzzAnAnswerIsReadOrRefused(f *testing.F) {
	for _, seed := range []string{"", "1,2.5,3,1,receipt", "1,NaN,3,1,receipt", "1,1e300,3,1,", "1,2,3,key 4"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		client, answers := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"}), new(liar)
		defer client.Close() //nolint:errcheck // it never connects
		for word := range strings.SplitSeq(text, ",") {
			answers.words = append(answers.words, word)
		}
		client.AddHook(answers)
		store := keelredis.New(client)

		if grant, err := store.TakeTokens(t.Context(), keel.TokenClaim{}); err == nil {
			assert.GreaterOrEqual(t, len(answers.words), 5)
			assert.InDelta(t, 0, grant.Balance, 1<<53)
		}
		if _, err := store.ExchangePauses(t.Context(), "", nil); err == nil {
			assert.Zero(t, len(answers.words)%2)
		}
		if _, err := store.ExchangeCircuits(t.Context(), keel.CircuitReport{}); err == nil {
			assert.Zero(t, len(strings.Fields(answers.words[3].(string)))%3)
		}
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	var client *redis.Client
	store := keelredis.New(client)
	_, err := keel.NewChain(
		&keel.RateLimit{FollowServer: true, LocalPerSecond: -1, Store: store}, &keel.Breaker{Store: store}, &cache.Policy{Store: store},
	).Client()
	for _, problem := range []string{
		"RateLimit.Store holds a nil pointer", "Breaker.Store holds a nil pointer", "cache.Policy.Store holds a nil pointer",
		"RateLimit.LocalPerSecond is -1", "RateLimit.LocalPerSecond needs PerSecond",
	} {
		assert.ErrorContains(t, err, problem)
	}
	assert.Contains(t, (&keel.Breaker{Store: store}).String(), "Store: nil")

	client = redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"})
	defer client.Close() //nolint:errcheck // never used
	assert.Contains(t, (&keel.Breaker{Store: keelredis.New(client)}).String(), `Store: keelredis("keel")`)
}
