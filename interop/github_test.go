package interop_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func gitHubClient(t *testing.T, chain *keel.Chain, url string) (client *github.Client) {
	options := []github.ClientOptionsFunc{github.WithURLs(&url, &url), github.WithAuthToken("token")}
	var err error
	if chain == nil {
		client, err = github.NewClient(options...)
	} else {
		client, err = newGitHub(*chain, options...)
	}
	require.NoError(t, err)
	return client
}

func getRepository(t *testing.T, chain *keel.Chain, url string) error {
	_, _, err := gitHubClient(t, chain, url).Repositories.Get(t.Context(), "owner", "repo")
	return err
}

func createIssue(t *testing.T, chain *keel.Chain, url string) error {
	_, _, err := gitHubClient(t, chain, url).Issues.Create(t.Context(), "owner", "repo", github.CreateIssueRequest{Title: "title"})
	return err
}

func TestGitHubGainsRetriesFromStandard(t *testing.T) {
	srv := httptestutil.NewServer(t, httptestutil.Status(http.StatusBadGateway), httptestutil.Reset(), jsonReply(http.StatusOK, `{"name":"repo"}`))

	repo, _, err := gitHubClient(t, new(quickStandard()), srv.URL).Repositories.Get(t.Context(), "owner", "repo")

	require.NoError(t, err)
	assert.Equal(t, "repo", repo.GetName())
	require.Equal(t, 3, srv.Count())
	assert.Equal(t, "Bearer token", srv.Requests()[2].Header.Get("Authorization"))
}

func TestGitHubKeepsItsErrorResponse(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		srv := httptestutil.NewServer(t, jsonReply(http.StatusServiceUnavailable, `{"message":"down"}`))

		err := errorAs[*github.ErrorResponse](t, getRepository(t, &chain, srv.URL))

		assert.Equal(t, "down", err.Message)
		assert.Equal(t, http.StatusServiceUnavailable, err.Response.StatusCode)
	})
}

func TestGitHubHearsOfALongRateLimitAtOnce(t *testing.T) {
	reset := time.Now().Add(time.Hour).Unix()
	for _, status := range []int{http.StatusForbidden, http.StatusTooManyRequests} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			primary := jsonReply(status, `{"message":"API rate limit exceeded"}`).
				Header("X-RateLimit-Remaining", "0").Header("X-RateLimit-Reset", strconv.FormatInt(reset, 10))
			secondary := jsonReply(status, `{"documentation_url":"https://docs.github.com/rest#about-secondary-rate-limits"}`).
				Header("Retry-After", "60")

			eachPreset(t, func(t *testing.T, chain keel.Chain) {
				srv := httptestutil.NewServer(t, primary, secondary)

				assert.Equal(t, reset, errorAs[*github.RateLimitError](t, getRepository(t, &chain, srv.URL)).Rate.Reset.Unix())
				assert.Equal(t, time.Minute, errorAs[*github.AbuseRateLimitError](t, getRepository(t, &chain, srv.URL)).GetRetryAfter())
				assert.Equal(t, 2, srv.Count())
			})
		})
	}
}

func TestGitHubSeesTheRedirectThatItAsksFor(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		archive := httptestutil.NewServer(t)
		srv := httptestutil.NewServer(t, httptestutil.Status(http.StatusFound).Header("Location", archive.URL))

		link, _, err := gitHubClient(t, &chain, srv.URL).Repositories.GetArchiveLink(t.Context(), "owner", "repo", github.Tarball, nil, 0)

		require.NoError(t, err)
		assert.Equal(t, archive.URL, link.String())
		assert.Zero(t, archive.Count())
	})
}
