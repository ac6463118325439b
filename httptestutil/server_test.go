package httptestutil_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel/httptestutil"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/keel/keel/httptestutil_test.leak"))
}

// eachConfig runs test on every kind of server, the in-memory ones in a bubble.
func eachConfig(t *testing.T, test func(*testing.T, httptestutil.Config)) {
	t.Helper()
	for _, secure := range []bool{false, true} {
		withTLS := func(t *testing.T, cfg httptestutil.Config) {
			cfg.TLS = secure
			test(t, cfg)
		}
		t.Run(fmt.Sprint("loopback,TLS=", secure), func(t *testing.T) { httptestutil.EachProtocol(t, withTLS) })
		t.Run(fmt.Sprint("memory,TLS=", secure), func(t *testing.T) { httptestutil.EachProtocolInMemory(t, withTLS) })
	}
}

// result is a finished call. Its response is nil if no headers came.
type result struct {
	*http.Response
	body string
	err  error
}

func send(ctx context.Context, client *http.Client, method, url string, body io.Reader) result {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return result{err: err}
	}
	resp, err := client.Do(req)
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return result{resp, string(data), err}
}

func get(t *testing.T, srv *httptestutil.Server) result {
	return send(t.Context(), srv.Client(), http.MethodGet, srv.URL, nil)
}

func TestServerPlaysItsScriptAndRepeatsTheLastStep(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t,
			httptestutil.Status(503).Header("Retry-After", "1").Body("busy"),
			httptestutil.OK("fine").Trailer("Checksum", "abc"))

		first := get(t, srv)
		require.NoError(t, first.err)
		assert.Equal(t, 503, first.StatusCode)
		assert.Equal(t, "1", first.Header.Get("Retry-After"))
		assert.Equal(t, "busy", first.body)
		assert.Equal(t, cfg.HTTP2, first.ProtoMajor == 2)
		assert.Equal(t, cfg.TLS, first.TLS != nil)
		for range 2 {
			next := get(t, srv)
			assert.Equal(t, "fine", next.body)
			assert.Equal(t, "abc", next.Trailer.Get("Checksum"))
		}
		assert.Equal(t, 3, srv.Count())
		assert.Equal(t, 1, srv.Connections())

		srv.Script(httptestutil.Status(418), httptestutil.Reply{})
		assert.Equal(t, 418, get(t, srv).StatusCode)
		assert.Equal(t, 200, get(t, srv).StatusCode)
	})
}

func TestServerRecordsWhatArrives(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t, http.NotFoundHandler(), httptestutil.OK(""))
		before := time.Now()
		large := strings.Repeat("x", 3<<20)
		require.NoError(t, send(t.Context(), srv.Client(), "POST", srv.URL+"/a?b=c", strings.NewReader("unread")).err)
		fresh := &http.Client{Transport: srv.Transport()}
		require.NoError(t, send(t.Context(), fresh, "PUT", srv.URL, io.MultiReader(strings.NewReader(large))).err)

		got := srv.Requests()
		require.Len(t, got, 2)
		assert.Equal(t, "POST", got[0].Method)
		assert.Equal(t, "/a?b=c", got[0].URL.String())
		assert.True(t, strings.HasSuffix(srv.URL, "://"+got[0].Host))
		assert.Equal(t, "gzip", got[0].Header.Get("Accept-Encoding"))
		assert.Equal(t, "unread", got[0].Body)
		assert.Equal(t, cfg.HTTP2, got[0].Proto == "HTTP/2.0")
		assert.WithinRange(t, got[0].Time, before, time.Now())
		assert.Equal(t, []int{1, 2}, []int{got[0].Conn, got[1].Conn})
		assert.Equal(t, 1<<20, len(got[1].Body))
		assert.EqualValues(t, len(large), got[1].BodySize)
	})
}

func TestStoppedServerRefusesUntilItRestarts(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t, httptestutil.OK("one"), httptestutil.OK("two"))
		assert.Equal(t, "one", get(t, srv).body)

		srv.Stop()
		err := send(t.Context(), srv.Client(), "POST", srv.URL, strings.NewReader("x")).err
		var op *net.OpError
		require.ErrorAs(t, err, &op)
		assert.Equal(t, "dial", op.Op)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)

		require.NoError(t, srv.Restart())
		assert.Equal(t, "two", get(t, srv).body)
		assert.Equal(t, 2, srv.Count())

		require.NoError(t, srv.Close())
		assert.ErrorContains(t, srv.Restart(), "closed")
	})
}

func TestStopBreaksCallsInFlight(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t, httptestutil.StallBody(1, httptestutil.OK("ab")))
		resp, err := srv.Client().Get(srv.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		srv.Stop()
		_, err = io.ReadAll(resp.Body)
		assert.Error(t, err)
	})
}

func TestResetAndDropEndTheCallWithoutAnAnswer(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		srv := cfg.NewServer(t, httptestutil.Reset(), httptestutil.Drop())
		for _, onHTTP1 := range []error{syscall.ECONNRESET, io.EOF} {
			err := send(t.Context(), srv.Client(), "POST", srv.URL, strings.NewReader("pay")).err
			if cfg.HTTP2 {
				require.ErrorContains(t, err, "stream error")
			} else {
				require.ErrorIs(t, err, onHTTP1)
			}
		}
		require.Equal(t, 2, srv.Count())
		assert.Equal(t, "pay", srv.Requests()[0].Body)
	})
}

func TestTransportReachesOnlyItsServers(t *testing.T) {
	eachConfig(t, func(t *testing.T, cfg httptestutil.Config) {
		a, b := cfg.NewServer(t, httptestutil.OK("a")), cfg.NewServer(t, httptestutil.OK("b"))
		both := &http.Client{Transport: a.Transport(b)}
		assert.Equal(t, "a", send(t.Context(), both, "GET", a.URL, nil).body)
		assert.Equal(t, "b", send(t.Context(), both, "GET", b.URL, nil).body)

		var dns *net.DNSError
		require.ErrorAs(t, send(t.Context(), a.Client(), "GET", b.URL, nil).err, &dns)
		assert.True(t, dns.IsNotFound)
	})
}

func TestCloseReportsAStepThatPanicked(t *testing.T) {
	srv, err := httptestutil.Config{}.Start(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oops") }))
	require.NoError(t, err)
	require.Error(t, get(t, srv).err)
	assert.ErrorContains(t, srv.Close(), "a step panicked: oops")
}

func TestMemoryConnectionsKeepDeadlinesAndHalfClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := httptestutil.Config{InMemory: true}.NewServer(t, httptestutil.Delay(time.Hour, httptestutil.OK("")))
		conn, err := srv.DialContext(t.Context(), "tcp", "any.test:80")
		require.NoError(t, err)
		assert.Equal(t, srv.URL, "http://"+conn.RemoteAddr().String())
		_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n\r\n")
		require.NoError(t, err)

		start := time.Now()
		require.NoError(t, conn.SetDeadline(start.Add(time.Second)))
		n, err := conn.Write(make([]byte, 1<<20))
		assert.Less(t, n, 1<<20, "the server is not reading")
		assert.ErrorContains(t, err, "timeout")
		_, err = conn.Read(make([]byte, 1))
		assert.ErrorContains(t, err, "timeout")
		assert.Equal(t, time.Second, time.Since(start))

		require.NoError(t, conn.SetDeadline(time.Time{}))
		require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		_, err = conn.Write([]byte("x"))
		require.ErrorIs(t, err, syscall.EPIPE)
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Contains(t, string(answer), "200 OK")

		require.NoError(t, conn.Close())
		_, err = conn.Write([]byte("x"))
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}
