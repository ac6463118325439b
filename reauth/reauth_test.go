package reauth_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
)

func fixed(token string) func(context.Context) (string, time.Time, error) {
	return func(context.Context) (string, time.Time, error) { return token, time.Time{}, nil }
}

// authorization returns the header that req leaves policy with.
func authorization(t require.TestingT, policy keel.Policy, req *http.Request) (header string, err error) {
	transport, err := keel.NewChain(policy, keel.PolicyFunc(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		header = req.Header.Get("Authorization")
		return &http.Response{StatusCode: http.StatusOK}, nil
	})).Wrap(nil)
	require.NoError(t, err)
	_, err = transport.RoundTrip(req)
	return header, err
}

func TestKeepsTheContract(t *testing.T) {
	httptestutil.CheckPolicy(t, func(url string) keel.Policy { return &reauth.Policy{Origins: []string{url}, Token: fixed("t")} })
}

func TestFiftyCallersWithARevokedTokenCauseOneRenewal(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		a := newAPI(t, cfg)
		for _, want := range []string{"t1", "t2", "t3"} {
			var callers sync.WaitGroup
			for range 50 {
				callers.Go(func() { assert.Equal(t, want, a.get()) })
			}
			callers.Wait()
			a.revoke()
		}
		assert.EqualValues(t, 3, a.issued.Load())
	})
}

func TestALate401DoesNotDiscardTheNewToken(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		require.Equal(t, "t1", a.get())
		a.revoke()
		a.server.Script(httptestutil.Delay(time.Minute, a), a)
		time.AfterFunc(time.Second, func() { assert.Equal(t, "t2", a.get()) })
		assert.Equal(t, "t2", a.get())
		assert.Equal(t, []string{"first", "rejected"}, a.events.Reasons(reauth.Renewed))
		assert.Equal(t, 2, a.events.Count(reauth.Replayed))
	})
}

func TestOnlyListedOriginsGetTheToken(t *testing.T) {
	policy := &reauth.Policy{Origins: []string{"https://API.test/", "http://[::1]:8080"}, Token: fixed(" t\n")}
	for target, want := range map[string]string{
		"https://api.test:443/x": "Bearer t", "http://[::1]:8080": "Bearer t",
		"http://api.test": "", "https://api.test:8443": "", "https://sub.api.test": "", "https://api.test.other.test": "",
	} {
		u, err := url.Parse(target)
		require.NoError(t, err)
		got, err := authorization(t, policy, &http.Request{URL: u})
		require.NoError(t, err)
		assert.Equal(t, want, got, target)
	}
}

func TestTheTokenDoesNotFollowARedirectToAnotherPort(t *testing.T) {
	httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
		a := newAPI(t, cfg)
		a.server.Script(httptestutil.Status(302).Header("Location", "/moved"), httptestutil.Status(302).Header("Location", a.other.URL))
		a.other.Script(httptestutil.Status(401).Body("other"))
		assert.Equal(t, "other", a.get())
		assert.Equal(t, "Bearer t1", a.server.Requests()[1].Header.Get("Authorization"))
		assert.NotContains(t, a.other.Requests()[0].Header, "Authorization")
		assert.EqualValues(t, 1, a.issued.Load(), "another origin's 401 says nothing about our token")
	})
}

func TestTheCallersOwnAuthorizationIsLeftAlone(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		for _, name := range []string{"Authorization", "authorization"} {
			req := a.request(t.Context(), http.MethodGet, nil)
			req.Header[name] = []string{"Basic mine"}
			answer, err := a.do(req)
			require.NoError(t, err)
			assert.Equal(t, "denied", answer)
		}
		assert.Equal(t, 2, a.server.Count())
		assert.Zero(t, a.issued.Load())
	})
}

func TestAPostIsReplayedOnlyIfItsBodyAllows(t *testing.T) {
	for name, c := range map[string]struct {
		edit     func(*http.Request)
		want     string
		declined []string
	}{
		"rewindable": {func(*http.Request) {}, "t2", nil},
		"one-shot":   {func(r *http.Request) { r.GetBody = nil }, "denied", []string{"one_shot_body"}},
		"failing GetBody": {func(r *http.Request) {
			r.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		}, "denied", []string{"rewind_failed"}},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, a *api) {
				a.revoked.Store(1)
				payload := strings.Repeat("x", 10_000)
				req := a.request(t.Context(), http.MethodPost, strings.NewReader(payload))
				c.edit(req)
				answer, err := a.do(req)
				require.NoError(t, err)
				assert.Equal(t, c.want, answer)
				assert.ElementsMatch(t, c.declined, a.events.Reasons(reauth.Declined))
				for _, arrived := range a.server.Requests() {
					assert.Equal(t, payload, arrived.Body)
				}

				before := a.server.Count()
				assert.Equal(t, "t2", a.get())
				assert.Equal(t, before+1, a.server.Count(), "the rejected token is not used again")
			})
		})
	}
}

func TestAPostIsNotReplayedForThe401OfARedirectThatADoerFollowed(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.server.Script(httptestutil.Status(303).Header("Location", "/receipt"), httptestutil.Status(401))
		doer, err := keel.NewChain(a.policy).WrapDoer(a.server.Client())
		require.NoError(t, err)
		resp, err := doer.Do(a.request(t.Context(), http.MethodPost, strings.NewReader("charge")))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusUnauthorized, resp.StatusCode)
		assert.Equal(t, 2, a.server.Count())
	})
}

func TestAServerThatRejectsEveryTokenCausesOneRenewalASecond(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.server.Script(httptestutil.Status(401).Body("denied"))
		assert.Equal(t, "denied", a.get())
		assert.Equal(t, 2, a.server.Count(), "one replay")
		for range 35 {
			time.Sleep(100 * time.Millisecond)
			assert.Equal(t, "denied", a.get())
		}
		assert.EqualValues(t, 2+3, a.issued.Load())
		assert.Equal(t, 36, a.events.Count(reauth.Declined))
	})
}

func TestThe401IsKeptWhenTheReplayIsRefused(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.use(a.policy, &keel.RateLimit{PerSecond: 1, MaxWait: keel.NoWait})
		a.revoked.Store(1)
		assert.Equal(t, "denied", a.get())
		assert.Equal(t, []string{"refused"}, a.events.Reasons(reauth.Declined))
	})
}

func TestATokenStaysWithItsPolicy(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		assert.Equal(t, "t1", a.get())
		registry, err := keel.NewRegistry(a.server.Transport(), keel.Routes{"*": keel.NewChain(a.policy)})
		require.NoError(t, err)
		a.client = registry.Client()
		assert.Equal(t, "t1", a.get(), "one pointer, one token")

		require.NoError(t, registry.Update(keel.Routes{"*": keel.NewChain(&reauth.Policy{Origins: a.policy.Origins, Token: fixed("t9")})}))
		assert.Equal(t, "t9", a.get())
	})
}

func TestBadSettingsAreReportedTogetherAndShowNoSecret(t *testing.T) {
	policy := &reauth.Policy{Timeout: -1, Origins: []string{
		"api.test", "https://me:secret@api.test", "https://api.test/secret", "https://*.api.test", "https://api.test?secret", "https://secret@[",
	}}
	_, err := policy.Wrap(http.DefaultTransport)
	require.Error(t, err)
	assert.Equal(t, 6, strings.Count(err.Error(), "reauth.Policy.Origins entry"))
	assert.ErrorContains(t, err, "Token is nil")
	assert.ErrorContains(t, err, "Timeout is -1ns")
	assert.NotContains(t, err.Error()+policy.String(), "secret")

	_, err = (&reauth.Policy{Token: fixed("t")}).Wrap(http.DefaultTransport)
	assert.ErrorContains(t, err, "Origins is empty")
}

func TestStringShowsEffectiveSettings(t *testing.T) {
	assert.Equal(t, "reauth.Policy{Origins: [https://api.test], Token: custom, Timeout: 30s}",
		(&reauth.Policy{Origins: []string{"https://api.test"}, Token: fixed("t")}).String())
}

// Whatever is accepted as an origin gives the token to its own host and no other.
func FuzzOrigins(f *testing.F) {
	f.Add("https://api.test:8443/")
	f.Add("HTTP://[::1]")
	f.Fuzz(func(t *testing.T, origin string) {
		policy := &reauth.Policy{Origins: []string{origin}, Token: fixed("t")}
		if _, err := policy.Wrap(http.DefaultTransport); err != nil {
			return
		}
		u, err := url.Parse(origin)
		require.NoError(t, err)
		own, _ := authorization(t, policy, &http.Request{URL: u})
		foreign, _ := authorization(t, policy, &http.Request{URL: &url.URL{Scheme: u.Scheme, Host: "x." + u.Host}})
		assert.Equal(t, []string{"Bearer t", ""}, []string{own, foreign})
	})
}
