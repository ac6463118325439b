package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/keel/keel/internal/call"
)

const (
	// KeepBytes is the most of a discarded response's body that is read.
	KeepBytes = 256 << 10
	// DrainTime is how long a discarded response is given to finish, so that its
	// connection can be used again.
	DrainTime = 250 * time.Millisecond
)

var errNotKept = errors.New("keel: the rest of this response was not kept")

// Discard drains resp, within KeepBytes and DrainTime, and closes it. resp may be nil.
func Discard(resp *http.Response) {
	if resp != nil {
		_ = drain(io.Discard, resp, DrainTime)
	}
}

// Keep frees resp's connection, and all else that it holds, by moving its body
// into memory. A body that is longer than KeepBytes or slower than patience
// ends in an error where it was cut. restore makes the body unread again.
func Keep(resp *http.Response, patience time.Duration) (restore func()) {
	var kept bytes.Buffer
	err := drain(&kept, resp, patience)
	restore = func() { resp.Body = EndedBody(kept.Bytes(), err) }
	restore()
	return restore
}

// drain returns io.EOF if it copied the whole body.
func drain(dst io.Writer, resp *http.Response, patience time.Duration) error {
	body := resp.Body
	if body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		_ = body.Close()
		return io.EOF
	}
	var closed atomic.Bool
	closeBody := func() {
		if !closed.Swap(true) {
			_ = body.Close()
		}
	}
	defer closeBody()
	timer := time.AfterFunc(patience, func() {
		if call.Cancel(body) {
			time.AfterFunc(call.Grace, closeBody)
		} else {
			closeBody()
		}
	})
	defer timer.Stop()

	switch n, err := io.Copy(dst, io.LimitReader(body, KeepBytes+1)); {
	case !timer.Stop():
		return fmt.Errorf("%w: it took over %v", errNotKept, patience)
	case n > KeepBytes:
		return fmt.Errorf("%w: it is over %d KiB", errNotKept, KeepBytes>>10)
	case err != nil:
		return err
	}
	return io.EOF
}

// Body returns a response body that reads data, and holds nothing.
func Body(data []byte) io.ReadCloser { return EndedBody(data, io.EOF) }

// EndedBody is Body, with end in place of io.EOF.
func EndedBody(data []byte, end error) io.ReadCloser {
	return &memoryBody{data: *bytes.NewReader(data), end: end}
}

type memoryBody struct {
	data bytes.Reader
	end  error
}

var _ call.Detached = (*memoryBody)(nil)

func (b *memoryBody) Read(p []byte) (int, error) {
	if b.data.Len() == 0 {
		return 0, b.end
	}
	return b.data.Read(p)
}

func (*memoryBody) Close() error { return nil }
func (*memoryBody) Detached()    {}

// Respond makes a response to req that came from no server.
func Respond(req *http.Request, status int, header http.Header, body []byte) *http.Response {
	resp := &http.Response{
		Status:        fmt.Sprintf("%d %s", status, http.StatusText(status)),
		StatusCode:    status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        header,
		Body:          http.NoBody,
		ContentLength: int64(len(body)),
		Request:       req,
	}
	if len(body) > 0 && req.Method != http.MethodHead {
		resp.Body = Body(body)
	}
	return resp
}
