package interop_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func shakeHands(t *testing.T, chain *keel.Chain, url string) (err error) {
	if chain == nil {
		_, _, err = websocket.Dial(t.Context(), url, nil)
	} else {
		_, _, err = dialWebSocket(t.Context(), *chain, url)
	}
	return err
}

func echoSocket() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		conn, err := websocket.Accept(w, req, nil)
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		for {
			kind, message, err := conn.Read(req.Context())
			if err != nil || conn.Write(req.Context(), kind, message) != nil {
				return
			}
		}
	})
}

// requireEchoAndClose checks that conn carries messages both ways, and ends it in good order.
func requireEchoAndClose(t *testing.T, conn *websocket.Conn) {
	t.Helper()
	for _, message := range []string{"one", "two"} {
		require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte(message)))
		_, reply, err := conn.Read(t.Context())
		require.NoError(t, err)
		require.Equal(t, message, string(reply))
	}
	require.NoError(t, conn.Close(websocket.StatusNormalClosure, ""))
}

func TestWebSocketCarriesMessages(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		conn, _, err := dialWebSocket(t.Context(), chain, httptestutil.NewServer(t, echoSocket()).URL)

		require.NoError(t, err)
		requireEchoAndClose(t, conn)
	})
}

func TestWebSocketHandshakeIsRetriedByStandard(t *testing.T) {
	srv := httptestutil.NewServer(t, httptestutil.Status(http.StatusServiceUnavailable), httptestutil.Reset(), echoSocket())

	conn, _, err := dialWebSocket(t.Context(), quickStandard(), srv.URL)

	require.NoError(t, err)
	requireEchoAndClose(t, conn)
	assert.Equal(t, 3, srv.Count())
}

func TestWebSocketHandshakeThatFailsKeepsItsResponse(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		srv := httptestutil.NewServer(t, httptestutil.Status(http.StatusServiceUnavailable))

		_, resp, err := dialWebSocket(t.Context(), chain, srv.URL)

		require.Error(t, err)
		require.NotNil(t, resp)
		assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
	})
}

func TestWebSocketOutlivesTimeoutsAndHoldsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := httptestutil.Config{InMemory: true}.NewServer(t, echoSocket())
		client, err := keel.Standard().Outside(&keel.Timeout{Total: time.Second}, &keel.Bulkhead{Limit: 1}).WrapClient(srv.Client())
		require.NoError(t, err)
		var conns [2]*websocket.Conn
		for i := range conns {
			conns[i], _, err = websocket.Dial(t.Context(), srv.URL, &websocket.DialOptions{HTTPClient: client})
			require.NoError(t, err)
		}

		time.Sleep(time.Hour)

		for _, conn := range conns {
			requireEchoAndClose(t, conn)
		}
	})
}
