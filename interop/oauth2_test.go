package interop_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
)

// A provider is a token endpoint and an API that accepts only its latest token.
// Tokens claim to last an hour, and each refresh token works once.
type provider struct {
	tokens, api *httptestutil.Server

	mu      sync.Mutex
	issued  int
	revoked bool
}

func newProvider(t *testing.T) *provider {
	p := new(provider)
	p.tokens = httptestutil.NewServer(t, http.HandlerFunc(p.issue))
	p.api = httptestutil.NewServer(t, http.HandlerFunc(p.serve))
	return p
}

func (p *provider) issue(w http.ResponseWriter, req *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if req.FormValue("grant_type") == "refresh_token" && req.FormValue("refresh_token") != fmt.Sprint("refresh-", p.issued) {
		jsonReply(http.StatusBadRequest, `{"error":"invalid_grant"}`).ServeHTTP(w, req)
		return
	}
	p.issued, p.revoked = p.issued+1, false
	jsonReply(http.StatusOK, fmt.Sprintf(
		`{"token_type":"bearer","access_token":"access-%d","refresh_token":"refresh-%[1]d","expires_in":3600}`, p.issued)).ServeHTTP(w, req)
}

func (p *provider) serve(w http.ResponseWriter, req *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.revoked || req.Header.Get("Authorization") != fmt.Sprint("Bearer access-", p.issued) {
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func (p *provider) revoke() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.revoked = true
}

func (p *provider) clientCredentials() *clientcredentials.Config {
	return &clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: p.tokens.URL, AuthStyle: oauth2.AuthStyleInHeader}
}

func (p *provider) chain() keel.Chain { return withClientCredentials(p.api.URL, p.clientCredentials()) }

// status calls the API. It may be used from any goroutine.
func (p *provider) status(t *testing.T, client *http.Client) int {
	resp, _, err := fetch(client, p.api.URL)
	if !assert.NoError(t, err) {
		return 0
	}
	return resp.StatusCode
}

func clientOf(t *testing.T, chain keel.Chain) *http.Client {
	client, err := chain.Client()
	require.NoError(t, err)
	return client
}

func TestOAuth2AloneKeepsARevokedToken(t *testing.T) {
	p := newProvider(t)
	client := p.clientCredentials().Client(t.Context())
	require.Equal(t, http.StatusOK, p.status(t, client))

	p.revoke()

	assert.Equal(t, http.StatusUnauthorized, p.status(t, client))
	assert.Equal(t, http.StatusUnauthorized, p.status(t, client))
	assert.Equal(t, 1, p.tokens.Count())
}

func TestOAuth2TokenThatIsRevokedIsReplacedOnceForFiftyCallers(t *testing.T) {
	for name, chainFor := range map[string]func(*provider) keel.Chain{
		"client credentials": (*provider).chain,
		"rotating refresh token": func(p *provider) keel.Chain {
			endpoint := oauth2.Endpoint{TokenURL: p.tokens.URL, AuthStyle: oauth2.AuthStyleInHeader}
			return withRefreshToken(p.api.URL, &oauth2.Config{ClientID: "id", Endpoint: endpoint}, "refresh-0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProvider(t)
			client := clientOf(t, chainFor(p))
			require.Equal(t, http.StatusOK, p.status(t, client))

			for revocations := 1; revocations <= 3; revocations++ {
				p.revoke()
				var wg sync.WaitGroup
				for range 50 {
					wg.Go(func() { assert.Equal(t, http.StatusOK, p.status(t, client)) })
				}
				wg.Wait()
				require.Equal(t, 1+revocations, p.tokens.Count())
			}
		})
	}
}

func TestOAuth2KeepsItsTypedError(t *testing.T) {
	p := newProvider(t)
	p.tokens.Script(jsonReply(http.StatusUnauthorized, `{"error":"invalid_client"}`))

	_, _, err := fetch(clientOf(t, p.chain()), p.api.URL)

	require.ErrorIs(t, err, reauth.ErrNoToken)
	assert.Equal(t, "invalid_client", errorAs[*oauth2.RetrieveError](t, err).ErrorCode)
	assert.Equal(t, 1, p.tokens.Count())
	assert.Zero(t, p.api.Count())
}

func TestOAuth2TokenDoesNotFollowARedirectToAnotherOrigin(t *testing.T) {
	for name, build := range map[string]func(keel.Chain) (keel.Doer, error){
		"Client":   func(chain keel.Chain) (keel.Doer, error) { return chain.Client() },
		"WrapDoer": func(chain keel.Chain) (keel.Doer, error) { return chain.WrapDoer(&http.Client{}) },
	} {
		t.Run(name, func(t *testing.T) {
			p, other := newProvider(t), httptestutil.NewServer(t)
			p.api.Script(httptestutil.Status(http.StatusFound).Header("Location", other.URL))
			doer, err := build(p.chain())
			require.NoError(t, err)
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.api.URL, nil)
			require.NoError(t, err)

			resp, err := doer.Do(req)

			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, "Bearer access-1", p.api.Requests()[0].Header.Get("Authorization"))
			require.Equal(t, 1, other.Count())
			assert.Empty(t, other.Requests()[0].Header.Get("Authorization"))
		})
	}
}

func TestOAuth2TransportWorksOverAChain(t *testing.T) {
	p := newProvider(t)
	p.api.Script(httptestutil.Status(http.StatusServiceUnavailable), http.HandlerFunc(p.serve))
	base, err := quickStandard().Wrap(nil)
	require.NoError(t, err)
	client := &http.Client{Transport: &oauth2.Transport{Source: p.clientCredentials().TokenSource(t.Context()), Base: base}}

	assert.Equal(t, http.StatusOK, p.status(t, client))
	assert.Equal(t, 2, p.api.Count())
	assert.Equal(t, 1, p.tokens.Count())
}
