package statuspage_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/statuspage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// byName answers as the start of a request's host says.
type byName struct{}

func (byName) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("body")), ContentLength: -1, Request: req}
	switch {
	case strings.HasPrefix(req.URL.Host, "zdown"):
		resp.StatusCode = http.StatusServiceUnavailable
	case strings.HasPrefix(req.URL.Host, "zquota"):
		resp.StatusCode = http.StatusTooManyRequests
		resp.Header.Set("Retry-After", "20")
	}
	return resp, nil
}

func registryOf(tb testing.TB, routes keel.Routes) *keel.Registry {
	tb.Helper()
	reg, err := keel.NewRegistry(byName{}, routes)
	require.NoError(tb, err)
	return reg
}

// open starts a call, and returns its unread body.
func open(tb testing.TB, reg *keel.Registry, host string) io.Closer {
	tb.Helper()
	resp, err := reg.Client().Get("https://me:secret@" + host + "/secret?secret")
	require.NoError(tb, err)
	return resp.Body
}

func call(tb testing.TB, reg *keel.Registry, host string) {
	tb.Helper()
	require.NoError(tb, open(tb, reg, host).Close())
}

func fetch(reg *keel.Registry, method, query, accept string) *httptest.ResponseRecorder {
	req, answer := httptest.NewRequest(method, "/any/path?"+query, nil), httptest.NewRecorder()
	req.Header.Set("Accept", accept)
	statuspage.Handler(reg).ServeHTTP(answer, req)
	return answer
}

func page(reg *keel.Registry, query string) string { return fetch(reg, "GET", query, "").Body.String() }

// words returns the text of some HTML.
func words(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(markup, " "))), " ")
}

// rows returns each host's row as its rank and its text.
func rows(markup string) (all []string) {
	for _, row := range regexp.MustCompile(`(?s)<tr class="(\w+)">(.*?)</tr>`).FindAllStringSubmatch(markup, -1) {
		all = append(all, row[1]+": "+words(row[2]))
	}
	return all
}

func TestEachHostIsOneRowWithTroubleFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := registryOf(t, keel.Routes{
			"*":          keel.NewChain(&keel.Bulkhead{Limit: 2, Queue: 1}, &keel.Breaker{ConsecutiveFailures: 1}),
			"zdown.shop": keel.NewChain(&keel.Retry{MaxAttempts: 81, Backoff: keel.Every(0)}),
			"*.api":      keel.NewChain(&keel.RateLimit{FollowServer: true}),
			"paced":      keel.NewChain(&keel.RateLimit{Name: "plan", PerSecond: 1.0 / 3, Burst: 5}, &keel.Bulkhead{Adaptive: true}),
		})
		for _, host := range []string{"a", "zdown", "zdown.shop", "zquota.api", "quiet.api", "paced"} {
			call(t, reg, host)
		}
		for _, host := range []string{"ybusy", "zfull", "zfull"} {
			defer open(t, reg, host).Close() //nolint:errcheck // held until the test ends
		}
		go call(t, reg, "zfull")
		synctest.Wait()

		markup := page(reg, "")
		assert.Equal(t, []string{
			"failing: https://zdown:443 * open 0 of 2",
			"strained: https://zfull:443 * closed 2 of 2 1 queued",
			"strained: https://zquota.api:443 # *.api paused for 20s",
			"strained: https://zdown.shop:443 zdown.shop 20 of 100 retry",
			"healthy: https://ybusy:443 * closed 1 of 2",
			"healthy: https://a:443 * closed 0 of 2",
			"healthy: https://quiet.api:443 # *.api no quota known",
			"healthy: https://paced:443 paced 0, no limit 0.333/s, 4 left plan",
		}, rows(regexp.MustCompile(` #\w+<`).ReplaceAllString(markup, " #<")))
		assert.Regexp(t, `1 Failing .* 3 Strained .* 4 Healthy .* 4 Routes`, words(markup))
		assert.Contains(t, words(markup), "* failing 4 hosts Bulkhead Limit: 2, Queue: 1 Breaker ConsecutiveFailures: 1")
		assert.NotContains(t, markup+page(reg, "format=json"), "secret")
	})
}

func crowded(tb testing.TB, hosts int) *keel.Registry {
	tb.Helper()
	routes := keel.Routes{"*": keel.NewChain(&keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour})}
	for i := range 500 {
		routes[fmt.Sprint("route", i)] = keel.Standard()
	}
	reg := registryOf(tb, routes)
	for i := range hosts {
		call(tb, reg, fmt.Sprint("host", i, ".test"))
	}
	call(tb, reg, "zdown.test")
	return reg
}

func TestThousandsOfHostsMakeASmallPageAndTheFilterFindsTheRest(t *testing.T) {
	reg := crowded(t, 3000)
	markup := page(reg, "")
	assert.Less(t, len(markup), 100<<10)
	assert.Equal(t, "failing: https://zdown.test:443 * open", rows(markup)[0])
	assert.Contains(t, markup, "the first 100 of 3001")
	assert.Contains(t, markup, "the first 50 of 501")

	assert.Equal(t, []string{"healthy: https://host2999.test:443 * closed"}, rows(page(reg, "q=+HOST2999")))
	assert.Contains(t, words(page(reg, "q=route499")), "route499 Retry MaxAttempts: 5")
	assert.Contains(t, page(reg, "q=nothing"), "No host matches")
	assert.Equal(t, 3001, strings.Count(page(reg, "format=json"), `"circuit"`))
}

func TestNamesStayText(t *testing.T) {
	tags := func(name string) []string {
		breaker := &keel.Breaker{Name: name, Key: func(*http.Request) string { return name }}
		reg := registryOf(t, keel.Routes{name: keel.NewChain(breaker)})
		breaker.Isolate(name)
		markup := page(reg, "q="+url.QueryEscape(name))
		require.Contains(t, rows(markup)[0], words(html.EscapeString(name)))
		return regexp.MustCompile(`<[^\s>]*|"`).FindAllString(markup, -1)
	}
	plain := tags("plain")
	rapid.Check(t, func(rt *rapid.T) {
		name := rapid.StringMatching(`a(<script>|</td>|"|'|&amp;|<!--|\{\{|é| b){1,6}`).Draw(rt, "name")
		assert.Equal(rt, plain, tags(name))
	})
}

func TestThePageIsSelfContained(t *testing.T) {
	answer := fetch(registryOf(t, nil), "GET", "", "text/html,application/json;q=0.9")
	assert.Equal(t, "text/html; charset=utf-8", answer.Header().Get("Content-Type"))
	assert.Contains(t, answer.Header().Get("Content-Security-Policy"), "default-src 'none'")
	assert.Equal(t, "no-store", answer.Header().Get("Cache-Control"))
	assert.NotRegexp(t, `<script|src=|url\(|href="[^?d]`, answer.Body.String())
	assert.Contains(t, answer.Body.String(), "The registry has no routes")
}

func TestJSONHasListsAndNoNulls(t *testing.T) {
	assert.JSONEq(t, `{"routes": []}`, page(registryOf(t, nil), "format=json"))
	answer := fetch(registryOf(t, keel.Routes{"a": {}}), "GET", "", "application/json")
	assert.Equal(t, "application/json", answer.Header().Get("Content-Type"))
	assert.JSONEq(t, `{"routes": [{"route": "a", "policies": [], "keys": []}]}`, answer.Body.String())
}

func TestBadRequestsAreRefused(t *testing.T) {
	reg := registryOf(t, nil)
	assert.Equal(t, http.StatusOK, fetch(reg, "HEAD", "", "").Code)
	assert.Equal(t, http.StatusMethodNotAllowed, fetch(reg, "POST", "", "").Code)
	assert.Equal(t, http.StatusBadRequest, fetch(reg, "GET", "format=xml", "").Code)
	assert.Contains(t, page(nil, ""), "needs a Registry")
}

func BenchmarkPageOf10000Hosts(b *testing.B) {
	handler, req := statuspage.Handler(crowded(b, 10_000)), httptest.NewRequest(http.MethodGet, "/", nil)
	for b.Loop() {
		handler.ServeHTTP(httptest.NewRecorder(), req)
	}
}
