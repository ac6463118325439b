package interop_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// proxied starts a backend that plays steps, and a proxy in front of it.
func proxied(t *testing.T, chain *keel.Chain, steps ...http.Handler) (front, backend *httptestutil.Server) {
	backend = httptestutil.NewServer(t, steps...)
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	if chain != nil {
		proxy, err = newProxy(*chain, target)
		require.NoError(t, err)
	}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return httptestutil.NewServer(t, proxy), backend
}

func TestProxyRequestsForOneFailingCall(t *testing.T) {
	for _, c := range []struct {
		method, body string
		want         counts
	}{
		{http.MethodGet, "", counts{1, 1, 5}},
		{http.MethodPut, "content", counts{1, 1, 1}}, // an incoming body can be read only once
		{http.MethodPost, "content", counts{1, 1, 1}},
		{http.MethodPost, "", counts{1, 1, 1}},
	} {
		for status, fault := range map[int]http.Handler{
			http.StatusServiceUnavailable: httptestutil.Status(http.StatusServiceUnavailable),
			http.StatusBadGateway:         httptestutil.Drop(),
		} {
			requests := func(chain *keel.Chain) int {
				front, backend := proxied(t, chain, fault)
				req, err := http.NewRequestWithContext(t.Context(), c.method, front.URL, strings.NewReader(c.body))
				require.NoError(t, err)
				resp, err := front.Client().Do(req)
				require.NoError(t, err)
				defer resp.Body.Close()
				assert.Equal(t, status, resp.StatusCode)
				assert.Equal(t, c.body, backend.Requests()[0].Body)
				return backend.Count()
			}

			got := counts{requests(nil), requests(new(keel.ForSDK())), requests(new(quickStandard()))}

			assert.Equal(t, c.want, got, "%s of %q, ending in a %d", c.method, c.body, status)
		}
	}
}

func TestProxyPassesTheBackendsAnswerOn(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		for _, status := range []int{http.StatusOK, http.StatusFound, http.StatusServiceUnavailable} {
			front, _ := proxied(t, &chain, httptestutil.Status(status).Header("Location", "/other").Body("answer").Trailer("Checksum", "abc"))
			client := &http.Client{
				Transport:     front.Transport(),
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			}

			resp, body, err := fetch(client, front.URL)

			require.NoError(t, err)
			assert.Equal(t, status, resp.StatusCode)
			assert.Equal(t, "/other", resp.Header.Get("Location"))
			assert.Equal(t, "answer", body)
			assert.Equal(t, "abc", resp.Trailer.Get("Checksum"))
		}
	})
}

func TestProxyCarriesAWebSocket(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		front, _ := proxied(t, &chain, echoSocket())

		conn, _, err := websocket.Dial(t.Context(), front.URL, nil)

		require.NoError(t, err)
		requireEchoAndClose(t, conn)
	})
}

func TestProxyDoesNotCompleteATruncatedStream(t *testing.T) {
	for name, c := range map[string]struct {
		chain keel.Chain
		end   http.HandlerFunc
	}{
		"cut":     {keel.Standard(), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"stalled": {impatient(keel.Timeout{Idle: 100 * time.Millisecond}), endPolitely},
	} {
		t.Run(name, func(t *testing.T) {
			front, _ := proxied(t, &c.chain, streamWord("one", c.end))

			_, body, err := fetch(front.Client(), front.URL)

			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			assert.Contains(t, body, "one")
		})
	}
}

func TestProxyAnswersForATimeoutAndAnOpenCircuit(t *testing.T) {
	chain := keel.NewChain(&keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour}, &keel.Timeout{Headers: 20 * time.Millisecond})
	front, _ := proxied(t, &chain, httptestutil.Hang())

	resp, _, err := fetch(front.Client(), front.URL)
	require.NoError(t, err)
	assert.Equal(t, http.StatusGatewayTimeout, resp.StatusCode)

	resp, _, err = fetch(front.Client(), front.URL)
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
	assert.NotEmpty(t, resp.Header.Get("Retry-After"))
}
