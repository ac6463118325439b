package reauth_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
)

func TestTheTokenDoesNotFollowADoersRedirectToAnotherOrigin(t *testing.T) {
	other := httptestutil.NewServer(t)
	redirect := func(to string) http.Handler { return httptestutil.Status(http.StatusFound).Header("Location", to) }
	api := httptestutil.NewServer(t)
	chain := keel.Standard().Outside(&reauth.Policy{
		Origins: []string{api.URL},
		Token:   func(context.Context) (string, time.Time, error) { return "secret", time.Time{}, nil },
	})
	fetch := func(client *http.Client, steps ...http.Handler) (*http.Response, error) {
		api.Script(steps...)
		client.Transport = api.Transport(other)
		doer, err := chain.WrapDoer(client)
		require.NoError(t, err)
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, api.URL, nil)
		require.NoError(t, err)
		resp, err := doer.Do(req)
		if err == nil {
			require.NoError(t, resp.Body.Close())
		}
		return resp, err
	}

	_, err := fetch(&http.Client{}, redirect("/same"), redirect(other.URL))
	require.NoError(t, err)
	assert.Equal(t, "Bearer secret", api.Requests()[1].Header.Get("Authorization"))
	assert.Empty(t, other.Requests()[0].Header.Get("Authorization"))

	_, err = fetch(&http.Client{}, redirect("/loop"))
	require.ErrorContains(t, err, "10 redirects")
	resp, err := fetch(&http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}, redirect("/"))
	require.NoError(t, err)
	assert.Equal(t, http.StatusFound, resp.StatusCode, "the client keeps its own rules")

	_, err = chain.WrapDoer(struct{ keel.Doer }{&http.Client{}})
	require.ErrorContains(t, err, "not an *http.Client")
}
