package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/neterr"
	"github.com/keel/keel/internal/replay"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/table"
	"github.com/keel/keel/internal/upload"
)

// ErrInjected matches the errors of Refuse, Reset and Cut, which also match what
// their real counterparts do.
var ErrInjected = errors.New("injected by chaos")

func injected(err error) error { return fmt.Errorf("%w (%w)", err, ErrInjected) }

// A Fault is something that can go wrong with a request. A bad argument to one of
// its constructors is reported when the chain is built.
type Fault struct {
	text    string // the call that made it
	reason  string // for events
	problem string // with the arguments, if any

	// A Fault has one or the other.
	inject  func(injection) (*http.Response, error)
	choices []Fault
}

// String returns f as the call that made it, such as "Status(503)".
func (f Fault) String() string {
	if f.text == "" {
		return "Fault{}"
	}
	return f.text
}

// requiring returns f, marked with problem unless ok.
func (f Fault) requiring(ok bool, problem string) Fault {
	if !ok {
		f.problem = problem
	}
	return f
}

func (f Fault) check(check *settings.Check) {
	check.That(f.text != "", "Fault", "has a zero Fault among its choices")
	check.That(f.problem == "", "Fault", fmt.Sprintf("has %v, but %s", f, f.problem))
	for _, choice := range f.choices {
		choice.check(check)
	}
}

func (f Fault) choose(dice *rand.Rand) Fault {
	for f.inject == nil {
		f = f.choices[dice.IntN(len(f.choices))]
	}
	return f
}

// Status answers with code and a line of text. The request is not sent.
func Status(code int) Fault {
	inject := func(in injection) (*http.Response, error) {
		upload.Close(in.req)
		in.report(keel.Event{Status: code})
		if code == http.StatusNoContent || code == http.StatusNotModified {
			return replay.Respond(in.req, code, http.Header{}, nil), nil
		}
		header := http.Header{"Content-Type": {"text/plain; charset=utf-8"}}
		return replay.Respond(in.req, code, header, fmt.Appendln(nil, code, ErrInjected)), nil
	}
	return Fault{text: fmt.Sprintf("Status(%d)", code), reason: "status", inject: inject}.
		requiring(code >= 200 && code <= 599, "a status must be from 200 to 599")
}

// Error fails with err, as it is. The request is not sent. Other policies judge
// err as they would any other, so one that keel.Transient does not know is final.
func Error(err error) Fault {
	inject := func(in injection) (*http.Response, error) {
		upload.Close(in.req)
		return in.fail(err)
	}
	return Fault{text: fmt.Sprintf("Error(%q)", fmt.Sprint(neterr.WithoutURL(err))), reason: "error", inject: inject}.
		requiring(err != nil, "the error cannot be nil")
}

// Refuse fails as a dial to a closed port does. The request provably never left,
// so even a POST may be retried.
func Refuse() Fault {
	return Fault{text: "Refuse()", reason: "refuse", inject: func(in injection) (*http.Response, error) {
		upload.Close(in.req)
		// The proof that a request never left is a GetConn with no GotConn.
		if trace := httptrace.ContextClientTrace(in.req.Context()); trace != nil && trace.GetConn != nil {
			_, hostPort, _ := strings.Cut(table.Origin(in.req.URL).String(), "://")
			trace.GetConn(hostPort)
		}
		return in.fail(&net.OpError{Op: "dial", Net: "tcp", Err: injected(syscall.ECONNREFUSED)})
	}}
}

// Reset sends the request, and loses the response to a connection reset. The
// server has done the work, and the caller cannot know it.
func Reset() Fault {
	return Fault{text: "Reset()", reason: "reset", inject: func(in injection) (*http.Response, error) {
		resp, err := in.Send(in.req)
		if err != nil {
			return nil, err
		}
		_ = resp.Body.Close()
		return in.fail(&net.OpError{Op: "read", Net: "tcp", Err: injected(syscall.ECONNRESET)})
	}}
}

func (in injection) fail(err error) (*http.Response, error) {
	in.report(keel.Event{Err: err})
	return nil, err
}

// Latency holds the request for d, or until the call ends, before it is sent.
func Latency(d time.Duration) Fault {
	inject := func(in injection) (*http.Response, error) {
		in.report(keel.Event{Duration: d})
		if _, err := call.Begin(in.req).Wait(nil, d); err != nil {
			upload.Close(in.req)
			return nil, err
		}
		return in.Send(in.req)
	}
	return Fault{text: fmt.Sprintf("Latency(%v)", d), reason: "latency", inject: inject}.
		requiring(d > 0, "the delay must be above 0")
}

// Func hands the request to f, which has the duties of RoundTrip and may pass it
// on to next.
func Func(f keel.PolicyFunc) Fault {
	inject := func(in injection) (*http.Response, error) {
		in.report(keel.Event{})
		return f(in.req, in.WrappedRoundTripper())
	}
	return Fault{text: "Func(custom)", reason: "func", inject: inject}.
		requiring(f != nil, "the function cannot be nil")
}

// OneOf picks one of faults for each injection, with equal chances. List a fault
// twice to double its share.
func OneOf(faults ...Fault) Fault {
	texts := make([]string, len(faults))
	for i, fault := range faults {
		texts[i] = fault.String()
	}
	return Fault{text: "OneOf(" + strings.Join(texts, ", ") + ")", choices: slices.Clone(faults)}.
		requiring(len(faults) > 0, "there must be a fault to choose")
}
