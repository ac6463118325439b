// Package resume carries a download on from the same byte when its body is cut
// or stalls, unseen by the reader.
package resume

import (
	"errors"
	"net/http"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/upload"
)

// The kinds of event that a Policy reports. Err is what interrupted the body.
const (
	Resumed  keel.Kind = "resumed"         // the body carries on, after a gap of Duration
	Declined keel.Kind = "resume_declined" // the reader gets an error
)

// ErrChanged matches a body's error when the server no longer has the version
// that the download began with. Start again from the first byte.
var ErrChanged = errors.New("the resource has changed")

// A Policy resumes the body of a GET with a Range request, as often as it is
// interrupted, for as long as it makes progress. The response must have a strong
// ETag, and the rest must come in a 206 with the same ETag, encoding and size, at
// the right offset. In any doubt the reader gets the error.
//
// A stall is noticed by a keel.Timeout with Idle, inside this policy.
type Policy struct {
	// Patience is how long new tries are started while none brings a byte, which
	// is the longest outage that a download survives. Zero means 5s.
	Patience time.Duration
}

func (p *Policy) effective() *Policy { return settings.Copy(&Policy{Patience: 5 * time.Second}, p) }

// String returns the effective settings.
func (p *Policy) String() string { return settings.Describe("resume.Policy", p.effective()) }

// Wrap implements keel.Policy.
func (p *Policy) Wrap(next http.RoundTripper) (http.RoundTripper, error) {
	check := settings.For("resume.Policy", next)
	check.Duration("Patience", p.Patience)
	if err := check.Err(); err != nil {
		return nil, err
	}
	return &transport{Layer: call.Over(next), policy: p.effective(), events: keel.NewReporter(next, "resume", "")}, nil
}

type transport struct {
	call.Layer
	policy *Policy
	events keel.Reporter
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.Send(req)
	if err != nil || !isDownload(req, resp) {
		return resp, err
	}
	// A body that cannot be resumed is wrapped only to say why, should it be cut.
	rest, obstacle := remainderOf(resp)
	if obstacle == "" || t.events.Listening(req.Context()) {
		resp.Body = &body{
			transport: t, req: req, obstacle: obstacle,
			rest: rest, recheck: recheckFor(resp, rest.start), src: resp.Body, srcEnd: rest.end,
		}
	}
	return resp, nil
}

func isDownload(req *http.Request, resp *http.Response) bool {
	return (req.Method == http.MethodGet || req.Method == "") && !upload.Present(req) &&
		(resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusPartialContent) && call.Streams(resp)
}
