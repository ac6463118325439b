package soak

import (
	"bytes"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keel/keel"
)

const (
	smallSize, largeSize = 1 << 10, 256 << 10

	idleConnTimeout = 400 * ms
)

// An origin serves bytes that follow from the number in the request, so that a
// caller can tell a cut, spliced or misdelivered body from its own.
type origin struct {
	*httptest.Server
	noise   []byte
	posted  []atomic.Bool // by number
	repeats atomic.Int64  // POSTs that arrived again
}

func newOrigin(t *testing.T, http2 bool, numbers int) *origin {
	t.Helper()
	o := &origin{noise: make([]byte, numbers+largeSize), posted: make([]atomic.Bool, numbers)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(o.noise)

	routes := http.NewServeMux()
	routes.Handle("GET /small/{number}", o.serve(smallSize, "no-store"))
	routes.Handle("GET /cached/{number}", o.serve(smallSize, "max-age=1"))
	routes.Handle("GET /large/{number}", o.serve(largeSize, "no-store"))
	routes.HandleFunc("POST /echo/{number}", o.echo)
	o.Server = httptest.NewUnstartedServer(routes)
	o.EnableHTTP2 = http2
	o.Config.ErrorLog = log.New(io.Discard, "", 0) // it would tell of every broken handshake
	o.StartTLS()
	t.Cleanup(o.Close)
	return o
}

func (o *origin) content(number, size int) []byte { return o.noise[number : number+size] }

func numberOf(r *http.Request) int {
	number, _ := strconv.Atoi(r.PathValue("number")) // a wrong one brings the wrong bytes
	return number
}

func (o *origin) serve(size int, cacheControl string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", cacheControl)
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("ETag", strconv.Quote(r.URL.Path))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(o.content(numberOf(r), size)))
	}
}

func (o *origin) echo(w http.ResponseWriter, r *http.Request) {
	if o.posted[numberOf(r)].Swap(true) {
		o.repeats.Add(1)
	}
	content, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(content)
}

// transport returns keel's own, trusting this origin, with its patience cut short.
func (o *origin) transport(t *testing.T) *http.Transport {
	t.Helper()
	transport := keel.NewTransport()
	transport.TLSClientConfig = o.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	transport.TLSHandshakeTimeout, transport.IdleConnTimeout = time.Second, idleConnTimeout
	const speedup = 100
	transport.HTTP2.SendPingTimeout /= speedup
	transport.HTTP2.PingTimeout /= speedup
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}
