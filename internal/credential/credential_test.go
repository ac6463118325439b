package credential_test

import (
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel/internal/credential"
)

// request has headers written as "Name: value".
func request(userinfo *url.Userinfo, query string, headers ...string) *http.Request {
	req := &http.Request{URL: &url.URL{User: userinfo, RawQuery: query}, Header: http.Header{}}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header[name] = append(req.Header[name], value)
	}
	return req
}

func with(headers ...string) *http.Request { return request(nil, "", headers...) }

func TestHeadersAreKnownByTheirNames(t *testing.T) {
	for _, c := range []struct {
		names            string
		secret, separate bool
	}{
		{"Authorization Proxy-Authorization COOKIE x-api-key Private-Token X-Amz-Security-Token X-Session-Id X-Passwd", true, true},
		{"Stripe-Account OpenAI-Organization Impersonate-User X-Tenant-Id X-Scope-OrgID Sudo", false, true},
		{"Accept User-Agent X-Amz-User-Agent Idempotency-Key Sec-WebSocket-Key Traceparent X-Request-Id", false, false},
	} {
		for name := range strings.FieldsSeq(c.names) {
			assert.Equal(t, c.secret, credential.IsHeader(name), name)
			assert.Equal(t, c.separate, credential.Of(with(name+": a"), nil) != credential.Print{}, name)
		}
	}
}

func TestListedHeadersAndUserinfoCount(t *testing.T) {
	assert.Zero(t, credential.Of(&http.Request{}, nil))
	assert.Zero(t, credential.Of(with("X-Shop: a"), nil))
	assert.NotZero(t, credential.Of(with("X-Shop: a"), []string{"x-shop"}))
	assert.NotEqual(t,
		credential.Of(request(url.UserPassword("a", "1"), ""), nil),
		credential.Of(request(url.UserPassword("a", "2"), ""), nil))
}

func TestPrintsAreEqualOnlyForEqualCredentials(t *testing.T) {
	headers := rapid.MapOf(
		rapid.SampledFrom([]string{"Key", "Keya", "Cookie"}),
		rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "aa", "Key"}), 1, 2))
	rapid.Check(t, func(t *rapid.T) {
		a, b := headers.Draw(t, "a"), headers.Draw(t, "b")
		of := func(h http.Header) credential.Print { return credential.Of(&http.Request{Header: h}, nil) }
		require.Equal(t, of(a), of(a))
		require.Equal(t, reflect.DeepEqual(a, b), of(a) == of(b))
	})
}

func TestAddedSeesNewAndChangedCredentialsOnly(t *testing.T) {
	asked := with("Authorization: a", "X-Api-Key: k")
	for _, c := range []struct {
		sent *http.Request
		want bool
	}{
		{asked, false},
		{with("X-Api-Key: k", "Traceparent: 1"), false},
		{with("Authorization: b"), true},
		{with("Authorization: a", "Cookie: c"), true},
		{with("X-Shop: s"), true},
		{request(url.User("alice"), ""), true},
	} {
		assert.Equal(t, c.want, credential.Added(asked, c.sent, []string{"X-Shop"}), c.sent.Header)
	}
}

func TestATenantIsSteadyAcrossCalls(t *testing.T) {
	signed := func(key, signature string) credential.Print {
		return credential.Tenant(with("Authorization: AWS4-HMAC-SHA256 Credential="+key+"/x, Signature="+signature,
			"X-Signature: "+signature, "X-User-Id: "+signature))
	}
	assert.Equal(t, signed("A", "1"), signed("A", "2"))
	assert.NotEqual(t, signed("A", "1"), signed("B", "1"))

	query := func(q string) credential.Print { return credential.Tenant(request(nil, q)) }
	assert.Equal(t, query("api_key=a&page=1"), query("page=2&api_key=a"))
	assert.NotEqual(t, query("api_key=a"), query("api_key=b"))
	assert.Zero(t, query("page=1"))
}
