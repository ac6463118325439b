package nginx_test

import (
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

const mib = 1 << 20

// A cutter is a TCP proxy that breaks its first connections partway through the
// response, by turns with a close and with a reset.
type cutter struct {
	url  string
	cuts atomic.Int64
}

func startCutter(t *testing.T, target string, cuts int) *cutter {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := &cutter{url: "http://" + listener.Addr().String()}
	var wg sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})

	wg.Go(func() {
		for i := 0; ; i++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			origin, err := net.Dial("tcp", target)
			if !assert.NoError(t, err) {
				_ = client.Close()
				return
			}
			wg.Go(func() {
				_, _ = io.Copy(origin, client)
				_ = origin.Close()
			})
			wg.Go(func() {
				defer func() { _ = client.Close() }()
				if i < cuts {
					c.cut(client.(*net.TCPConn), origin, i)
				} else {
					_, _ = io.Copy(client, origin)
				}
			})
		}
	})
	return c
}

// cut passes on about 9 MiB, a different odd amount each time.
func (c *cutter) cut(client *net.TCPConn, origin net.Conn, i int) {
	if _, err := io.CopyN(client, origin, 9*mib+int64(i)*7919); err != nil {
		return
	}
	c.cuts.Add(1)
	if i%2 == 1 {
		_ = client.SetLinger(0)
	}
}

func newClient(t *testing.T, chain keel.Chain) *http.Client {
	client, err := chain.Client()
	require.NoError(t, err)
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func download(t *testing.T, chain keel.Chain, url string) io.Reader {
	resp, err := newClient(t, chain).Get(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return resp.Body
}

func resuming() keel.Chain { return keel.Standard().Outside(&resume.Policy{}) }

func TestDownloadThatIsCutTwentyTimesArrivesWhole(t *testing.T) {
	root := t.TempDir()
	proxy := startCutter(t, startServer(t, root).addr, 20)
	want := oldFile("archive", 200*mib, 1).publish(t, root)
	var events httptestutil.Recorder

	got, size, err := digest(download(t, resuming().Observe(events.Observe), proxy.url+"/archive"))

	require.NoError(t, err)
	assert.EqualValues(t, 200*mib, size)
	assert.Equal(t, want, got)
	assert.EqualValues(t, 20, proxy.cuts.Load())
	assert.Equal(t, 20, events.Count(resume.Resumed))
}

func TestDownloadThatIsCutFailsWithoutResume(t *testing.T) {
	root := t.TempDir()
	proxy := startCutter(t, startServer(t, root).addr, 1)
	oldFile("archive", 20*mib, 1).publish(t, root)

	_, _, err := digest(download(t, keel.Standard(), proxy.url+"/archive"))

	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestDownloadOfAFileThatChangesFailsWithNoWrongByte(t *testing.T) {
	const size = 20 * mib
	// However slowly the test runs, the response is not a second younger than this.
	justNow := time.Now().Add(10 * time.Minute)
	for name, c := range map[string]struct {
		before, after file
		want          error
	}{
		"later":                    {oldFile("archive", size, 1), oldFile("archive", size, 2), resume.ErrChanged},
		"within its ETag's second": {file{"archive", size, 1, justNow}, file{"archive", size, 2, justNow}, io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			proxy := startCutter(t, startServer(t, root).addr, 1)
			c.before.publish(t, root)
			body := download(t, resuming(), proxy.url+"/archive")

			c.after.publish(t, root)
			got, read, err := digest(body)

			require.ErrorIs(t, err, c.want)
			require.Positive(t, read)
			want, _, err := digest(io.LimitReader(c.before.content(), read))
			require.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
}
