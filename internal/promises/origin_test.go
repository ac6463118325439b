package promises_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/keel/keel/httptestutil"
)

const (
	secret        = "hunter2" // planted in paths, queries, headers, userinfo, bodies and tokens
	callHeader    = "X-Call"
	versionHeader = "X-Version"
	longestHang   = 20 * time.Second
)

var resourceSizes = [...]int{5000, 40, 0, 70_000}

// text returns size bytes that differ from one name to another, and from place to place.
func text(name string, size int) []byte {
	data := make([]byte, 0, size+64)
	for len(data) < size {
		data = append(strconv.AppendInt(append(data, name...), int64(len(data)), 10), secret...)
	}
	return data[:size]
}

func (c *caller) content(version string) []byte {
	return text(fmt.Sprintf("v%s u%d r%d ", version, c.user, c.resource), resourceSizes[c.resource])
}

func (c *caller) payload() []byte {
	if c.upload == noUpload {
		return nil
	}
	return text("upload ", c.uploadSize)
}

func complaint(status int) []byte { return text(fmt.Sprint("status ", status, " "), 60) }

// handler plays r's answers, and checks what arrives.
func (w *world) handler(r replica) http.Handler {
	var played atomic.Int64
	return http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
		c, a := w.callOf(req), r.answers[int(played.Add(1)-1)%len(r.answers)]
		turnedAway := a.status == http.StatusUnauthorized || a.status == http.StatusTooManyRequests
		if c.unsafe() && !turnedAway && c.processed.Add(1) > 1 {
			w.violate(atMostOnce, "call %d, an unkeyed %s, was processed again", c.id, c.method)
		}
		if a.early {
			_ = http.NewResponseController(rw).EnableFullDuplex()
			req = req.WithContext(req.Context())
			req.Body = http.NoBody
		} else if got, err := io.ReadAll(req.Body); err == nil && !bytes.Equal(got, c.payload()) {
			w.violate(rightBytes, "call %d uploaded %d bytes that are not its %d", c.id, len(got), len(c.payload()))
		}
		if a.changes {
			w.version.Add(1)
		}

		ctx, cancel := context.WithTimeout(req.Context(), longestHang)
		defer cancel()
		httptestutil.Delay(a.latency, a.spoil(w.reply(c, a))).ServeHTTP(rw, req.WithContext(ctx))
	})
}

func (w *world) reply(c *call, a answer) http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
		header := rw.Header()
		header.Set("Content-Type", "application/octet-stream")
		header.Set("X-Echo", secret)
		if a.status != 0 {
			if a.retryAfter != "" {
				header.Set("Retry-After", a.retryAfter)
			}
			rw.WriteHeader(a.status)
			_, _ = rw.Write(complaint(a.status))
			return
		}

		version := strconv.FormatInt(w.version.Load(), 10)
		header.Set(versionHeader, version)
		header.Set("Etag", strconv.Quote(secret+version))
		if a.cacheControl != "" {
			header.Set("Cache-Control", a.cacheControl)
		}
		if a.chunked {
			_ = http.NewResponseController(rw).Flush()
			_, _ = rw.Write(c.content(version))
			return
		}
		http.ServeContent(rw, req, "", time.Time{}, bytes.NewReader(c.content(version)))
	})
}

func (a answer) spoil(reply http.Handler) http.Handler {
	switch a.fault {
	case hang:
		return httptestutil.Hang()
	case drop:
		return httptestutil.Drop()
	case reset:
		return httptestutil.Reset()
	case cut:
		return httptestutil.CutBody(a.after, reply)
	case stall:
		return httptestutil.StallBody(a.after, reply)
	case late:
		return httptestutil.LateBody(400*ms, reply)
	case trickle:
		return httptestutil.DripBody(2000, 50*ms, reply)
	}
	return reply
}
