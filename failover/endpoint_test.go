package failover_test

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
)

// relay sends req through endpoints to a stub that answers 302 with header, and
// returns the response.
func relay(t require.TestingT, endpoints []string, req *http.Request, header http.Header) *http.Response {
	transport, err := (&failover.Policy{Endpoints: endpoints}).Wrap(transportFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusFound, Header: header}, nil
	}))
	require.NoError(t, err)
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	return resp
}

func requestFor(t require.TestingT, url string) *http.Request {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	require.NoError(t, err)
	return req
}

func TestURLsMoveBetweenBases(t *testing.T) {
	endpoints := []string{"https://a.test/new%2Fapi/", "https://b.test/v1", "https://b.test/v1/beta", "https://c.test:8443"}
	for from, to := range map[string]string{
		"https://b.test/v1":                   "https://a.test/new%2Fapi",
		"https://B.test:443/v1/":              "https://a.test/new%2Fapi/",
		"https://b.test/v1/x%2Fy/a%20b?q=%2F": "https://a.test/new%2Fapi/x%2Fy/a%20b?q=%2F",
		"https://b.test/v1/beta/x":            "https://a.test/new%2Fapi/x",
		"https://b.test/v1/x/../y..":          "https://a.test/new%2Fapi/x/../y..",
		"https://c.test:8443//x":              "https://a.test/new%2Fapi//x",
	} {
		sent := relay(t, endpoints, requestFor(t, from), nil).Request
		assert.Equal(t, to, sent.URL.String())
		assert.Equal(t, "a.test", sent.Host)
	}
	for _, outside := range []string{
		"https://b.test/v10", "https://b.test/v1%2Fx", "https://b.test/", "http://b.test/v1", "https://c.test/",
		"https://sub.b.test/v1", "https://b.test/v1/../admin", "https://b.test/v1/%2e%2e", "https:opaque",
	} {
		req := requestFor(t, outside)
		assert.Same(t, req, relay(t, endpoints, req, nil).Request, outside)
	}
}

func TestAnyPathSurvivesTheMove(t *testing.T) {
	segments := rapid.SliceOfN(rapid.Map(rapid.StringMatching(`[a-z/% ?é;]{1,4}`), func(s string) string { return "/" + url.PathEscape(s) }), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		draw := func(label string) string { return strings.Join(segments.Draw(t, label), "") }
		to, from, rest := "https://a.test"+draw("to"), "https://b.test"+draw("from"), draw("rest")
		require.Equal(t, to+rest, relay(t, []string{to, from}, requestFor(t, from+rest), nil).Request.URL.String())
	})
}

func TestAChosenHostAndCredentialsGoToEveryEndpoint(t *testing.T) {
	req := requestFor(t, "https://b.test/")
	req.Host = "service.internal"
	req.Header.Set("Authorization", "Bearer secret")
	sent := relay(t, []string{"https://a.test", "https://b.test"}, req, nil).Request
	assert.Equal(t, []string{"a.test", "service.internal", "Bearer secret"}, []string{sent.URL.Host, sent.Host, sent.Header.Get("Authorization")})
}

func TestLocationsAndCookiesAreTranslatedForTheCaller(t *testing.T) {
	translated := func(served, name, value string) string {
		return relay(t, []string{served, "https://b.example.com/v1"}, requestFor(t, "https://me:pw@b.example.com/v1/x/y"),
			http.Header{name: {value}}).Header.Get(name)
	}
	const served = "https://a.example.com/api"
	for location, want := range map[string]string{
		"z?q=1":                       "z?q=1",
		"/api/z":                      "https://b.example.com/v1/z",
		"https://a.example.com/api/z": "https://b.example.com/v1/z",
		"/login":                      "https://a.example.com/login",
		"https://other.test/api/z":    "https://other.test/api/z",
		"http://[bad":                 "http://[bad",
	} {
		assert.Equal(t, want, translated(served, "Location", location))
	}
	for cookie, want := range map[string]string{
		"path=1; Path=/api/x; HttpOnly":     "path=1; Path=/v1/x; HttpOnly",
		"id=1; Path=/":                      "id=1; Path=/",
		"id=1; domain=A.example.com; Other": "id=1; Other",
		"id=1; Domain=.example.com":         "id=1; Domain=.example.com",
		"id=1; Domain=other.test":           "id=1; Domain=other.test",
	} {
		assert.Equal(t, want, translated(served, "Set-Cookie", cookie))
	}
	assert.Equal(t, "id=1; Path=/", translated("https://a.example.com", "Set-Cookie", "id=1; Path=/"))
	assert.Equal(t, "id=1; Path=/v1/x", translated("https://a.example.com", "Set-Cookie", "id=1; Path=/x"))
}

func TestARedirectOnAStandbyKeepsCookiesAndCredentials(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.use(&failover.Policy{Endpoints: []string{s.a.URL + "/v1", s.b.URL + "/api"}})
		s.client.Jar, _ = cookiejar.New(nil)
		s.a.Stop()
		s.b.Script(httptestutil.Status(302).Header("Location", s.b.URL+"/api/home").Header("Set-Cookie", "id=1; Path=/api"), httptestutil.OK("home"))
		req := s.request(t.Context(), http.MethodGet, s.a.URL+"/v1/login", nil)
		req.Header.Set("Authorization", "Bearer secret")
		answer, err := s.do(req)
		require.NoError(t, err)
		assert.Equal(t, "200 home", answer)
		hop := s.b.Requests()[1]
		assert.Equal(t, []string{"/api/home", "id=1", "Bearer secret"}, []string{hop.URL.Path, hop.Header.Get("Cookie"), hop.Header.Get("Authorization")})
	})
}

func TestARedirectToAnotherEndpointIsObeyed(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.a.Script(httptestutil.Status(307).Header("Location", s.c.URL+"/orders"))
		assert.Equal(t, "200 c", s.send(http.MethodPost, strings.NewReader("payload")))
		assert.Equal(t, []int{1, 0, 1}, s.counts())
	})
}

func TestBadSettingsAreReportedTogetherAndShowNoSecret(t *testing.T) {
	policy := &failover.Policy{AvoidFor: -1, Endpoints: []string{
		"https://a.test", "http://b.test", "https://me:secret@c.test", "https://A.test:443/", "me:secret@d.test",
		"https://e.test/?key=secret", "https://me:secret@[", "https://f.test:70000",
	}}
	_, err := policy.Wrap(http.DefaultTransport)
	require.Error(t, err)
	for _, want := range []string{
		"failover.Policy.Endpoints entry 2 mixes https and http", "entry 3 cannot have userinfo", "entry 4 repeats", "entry 5 must be http://",
		"entry 6 cannot have a query", "entry 7 is not a URL", "entry 8 must be", "AvoidFor is -1ns",
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.NotContains(t, err.Error()+policy.String(), "secret")

	_, err = new(failover.Policy).Wrap(http.DefaultTransport)
	assert.ErrorContains(t, err, "Endpoints is empty")
	_, err = (&failover.Policy{Endpoints: make([]string, 65)}).Wrap(http.DefaultTransport)
	assert.ErrorContains(t, err, "at most 64")
}

func TestTheLongestListIsTriedToItsEnd(t *testing.T) {
	var endpoints, tried []string
	for i := range 64 {
		endpoints = append(endpoints, fmt.Sprintf("http://n%d.test", i))
	}
	transport, err := (&failover.Policy{Endpoints: endpoints}).Wrap(transportFunc(func(req *http.Request) (*http.Response, error) {
		tried = append(tried, req.URL.String())
		return &http.Response{StatusCode: http.StatusBadGateway}, nil
	}))
	require.NoError(t, err)
	_, err = transport.RoundTrip(requestFor(t, endpoints[5]))
	require.NoError(t, err)
	assert.Equal(t, endpoints, tried)
}

func TestStringShowsEffectiveSettings(t *testing.T) {
	assert.Equal(t, "failover.Policy{Endpoints: [https://a.test https://b.test/v1], AvoidFor: 1s}",
		(&failover.Policy{Endpoints: []string{"https://a.test", "https://b.test/v1"}}).String())
}

// No base URL, path or response header may panic, or lead a request off the list.
func FuzzURLsAndHeaders(f *testing.F) {
	f.Add("https://a.test/x%2Fy/", "/v1/a%20b", "/x%2Fy/z", "id=1; Path=/x%2Fy; Domain=a.test")
	f.Add("https://[::1]:8443", "/v1/../x", "//b.test/v1", ";;=;path")
	f.Fuzz(func(t *testing.T, endpoint, path, location, cookie string) {
		endpoints := []string{endpoint, "https://b.test/v1"}
		if _, err := (&failover.Policy{Endpoints: endpoints}).Wrap(http.DefaultTransport); err != nil {
			return
		}
		preferred, err := url.Parse(endpoint)
		require.NoError(t, err)
		req := &http.Request{URL: &url.URL{Scheme: "https", Host: "b.test", Path: path}}
		resp := relay(t, endpoints, req, http.Header{"Location": {location}, "Set-Cookie": {cookie}})
		assert.Contains(t, []string{preferred.Host, "b.test"}, resp.Request.URL.Host)
		pair, _, _ := strings.Cut(cookie, ";")
		assert.True(t, strings.HasPrefix(resp.Header.Get("Set-Cookie"), pair))
	})
}
