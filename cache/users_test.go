package cache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
	"github.com/keel/keel/resume"
)

func TestEntriesAndFetchesAreKeptApartByCredentials(t *testing.T) {
	for _, name := range []string{"Authorization", "Cookie", "x-api-key", "Private-Token", "Stripe-Account", "X-Shop"} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.use(&cache.Policy{CredentialHeaders: []string{"x-shop"}})
			r.Script(httptestutil.Delay(time.Second, echo(name, "Cache-Control: public")))
			for range 2 {
				for i, a := range together(6, func(i int) answer { return r.get(name + ": user" + strconv.Itoa(i%3)) }) {
					assert.Equal(t, "user"+strconv.Itoa(i%3), a.body, name)
				}
				assert.Empty(t, r.get().body, name)
			}
			assert.Equal(t, 4, r.Count(), name)
		})
	}
}

func TestUserinfoAndHostKeepEntriesApart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(ok("x", forAMinute))
		for range 2 {
			for _, edit := range []func(*http.Request){
				func(*http.Request) {},
				func(req *http.Request) { req.URL.User = url.UserPassword("alice", "1") },
				func(req *http.Request) { req.URL.User = url.UserPassword("alice", "2") },
				func(req *http.Request) { req.Host = "tenant.example" },
			} {
				req, err := http.NewRequest(http.MethodGet, r.URL, nil)
				require.NoError(t, err)
				edit(req)
				resp, err := r.client.Transport.RoundTrip(req)
				require.NoError(t, err)
				require.NoError(t, resp.Body.Close())
			}
		}
		assert.Equal(t, 4, r.Count())
	})
}

type userKey struct{}

// perUser is a middleware that marks each request with the user in its context.
func perUser(mark func(req *http.Request, user string), inPlace bool) keel.Policy {
	return keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if user, _ := req.Context().Value(userKey{}).(string); user != "" {
			if !inPlace {
				req = req.Clone(req.Context())
			}
			mark(req, user)
		}
		return next.RoundTrip(req)
	})
}

func TestCredentialsAddedBelowDoNotLeak(t *testing.T) {
	bearer := func(req *http.Request, user string) { req.Header.Set("Authorization", user) }
	for name, below := range map[string]keel.Policy{
		"header":          perUser(bearer, false),
		"header in place": perUser(bearer, true),
		"varied header":   perUser(func(req *http.Request, user string) { req.Header.Set("X-Who", user) }, false),
		"query":           perUser(func(req *http.Request, user string) { req.URL.RawQuery = user }, false),
		"host":            perUser(func(req *http.Request, user string) { req.Host = user + ".tenant" }, false),
		"path":            perUser(func(req *http.Request, user string) { req.URL.Path += user }, false),
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, r *rig) {
				r.use(&cache.Policy{StaleIfError: time.Hour}, below)
				r.Script(httptestutil.Delay(time.Second, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					user := req.Header.Get("Authorization") + req.Header.Get("X-Who") + req.URL.RawQuery + req.URL.Path[1:]
					if tenant, ok := strings.CutSuffix(req.Host, ".tenant"); ok {
						user = tenant
					}
					ok(user, forAMinute, "Vary: X-Who").ServeHTTP(w, req)
				})))
				as := func(user string) answer {
					return r.try(context.WithValue(t.Context(), userKey{}, user), http.MethodGet, "/")
				}
				for i, a := range together(10, func(i int) answer { return as("user" + strconv.Itoa(i)) }) {
					assert.Equal(t, "user"+strconv.Itoa(i), a.body)
				}
				for _, user := range []string{"alice", "bob", "", "alice"} {
					assert.Equal(t, user, as(user).body)
				}
				assert.Equal(t, []string{"credentials_below"}, r.reasons(cache.Disabled))
			})
		})
	}
}

func TestReauthBelowDoesNotLeakBetweenChains(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(echo("Authorization"))
		policy := &cache.Policy{}
		for _, user := range []string{"alice", "bob"} {
			r.use(policy, &resume.Policy{}, &keel.Retry{}, &reauth.Policy{
				Origins: []string{r.URL},
				Token:   func(context.Context) (string, time.Time, error) { return user, time.Now().Add(time.Hour), nil },
			})
			assert.Equal(t, "Bearer "+user, r.get().body)
		}
		r.use(policy)
		assert.Empty(t, r.get().body)
	})
}

func TestAnAnswerFromAnotherEndpointIsStored(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		backup := httptestutil.Config{InMemory: true}.NewServer(t, ok("backup", forAMinute))
		transport, err := keel.NewChain(
			&cache.Policy{}, &resume.Policy{}, &failover.Policy{Endpoints: []string{r.URL, backup.URL + "/v2"}},
		).Wrap(r.Transport(backup))
		require.NoError(t, err)
		r.client = &http.Client{Transport: transport}
		r.Script(reply(503, ""))
		assert.Equal(t, "backup", r.get("Authorization: a").body)
		assert.True(t, r.get("Authorization: a").cached())
	})
}

func TestHarmlessHeadersAddedBelowDoNotStopCaching(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{}, perUser(func(req *http.Request, _ string) {
			req.Header.Set("Traceparent", "00-1")
			req.Header.Set("Accept-Encoding", "zstd")
		}, false))
		r.Script(ok("x", forAMinute, "Vary: Accept-Encoding"))
		r.try(context.WithValue(t.Context(), userKey{}, "any"), http.MethodGet, "/")
		assert.True(t, r.get().cached())
	})
}

func TestAVariedHeaderRemovedBelowSkipsOnlyThatResponse(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{}, perUser(func(req *http.Request, _ string) { req.Header.Del("Authorization") }, false))
		r.Script(echo("Authorization", "Vary: Authorization"))
		r.try(context.WithValue(t.Context(), userKey{}, "any"), http.MethodGet, "/", "Authorization: alice")
		assert.Equal(t, "alice", r.get("Authorization: alice").body)
		assert.True(t, r.get("Authorization: alice").cached())
	})
}

func TestARedirectFollowedBelowIsNotStored(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{}, keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			return (&http.Client{Transport: next}).Do(req)
		}))
		r.Script(reply(302, "", "Location: /v1"), ok("1", forAMinute), reply(302, "", "Location: /v2"), ok("2", forAMinute))
		assert.Equal(t, "12", r.get().body+r.get().body)
	})
}

func TestCookiesAndHopByHopHeadersAreNeverReplayed(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(httptestutil.Delay(time.Second, ok("x", forAMinute, "Set-Cookie: s=1", "Connection: X-Hop", "X-Hop: 1")))
		var cookies, hops int
		for _, a := range append(together(5, func(int) answer { return r.get() }), r.get()) {
			cookies, hops = cookies+len(a.Cookies()), hops+len(a.Header["X-Hop"])
		}
		assert.Equal(t, []int{1, 1, 1}, []int{r.Count(), cookies, hops})
	})
}

func TestAFixedLifetimeKeepsFormatsApart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.use(&cache.Policy{TTL: time.Hour})
		r.Script(ok("json"), ok("csv"))
		for range 2 {
			assert.Equal(t, "json csv", r.get("Accept: application/json").body+" "+r.get("Accept: text/csv").body)
		}
	})
}

// Whatever users do in whatever order, through two processes, each reads its own
// variant of the latest write.
func TestEveryoneReadsTheLatestWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		versions := map[string]int{}
		content := func(req *http.Request) string {
			return fmt.Sprint(req.URL.Path, versions[req.URL.Path], req.Header["Authorization"], req.Header["X-Shape"])
		}
		origin := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPut {
				versions[req.URL.Path]++
			}
			resp := stubResponse(req, strings.NewReader(content(req)), -1)
			resp.Header.Set("Vary", "X-Shape")
			return resp, nil
		})
		maxBytes := rapid.Int64Range(1, 20<<10).Draw(t, "MaxBytes")
		policies := []*cache.Policy{{MaxBytes: maxBytes}}
		if rapid.Bool().Draw(t, "shared") {
			store := newStore()
			policies = []*cache.Policy{{MaxBytes: maxBytes, Store: store}, {Store: store}}
		}
		t.Repeat(map[string]func(*rapid.T){"call": func(t *rapid.T) {
			pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "choice") }
			transport, err := rapid.SampledFrom(policies).Draw(t, "process").Wrap(origin)
			require.NoError(t, err)
			req, err := http.NewRequest(pick("GET", "GET", "GET", "PUT"), "http://api.test"+pick("/a", "/b"), nil)
			require.NoError(t, err)
			req.Header["Authorization"] = strings.Fields(pick("", "alice", "bob"))
			req.Header["X-Shape"] = strings.Fields(pick("", "round", "square"))
			body, _ := fetch(t, transport, req)
			require.Equal(t, content(req), body)
		}})
	})
}
