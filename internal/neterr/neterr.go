// Package neterr sorts the errors that net/http returns.
package neterr

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
)

// Transient reports whether err is a fault of the network or the server that
// may pass. An error that it does not know is not.
func Transient(err error) bool {
	err = WithoutURL(err)
	if permanent(err) {
		return false
	}
	if timeout, ok := errors.AsType[timeoutError](err); ok && timeout.Timeout() {
		return true
	}
	return has[*net.OpError](err) || has[*net.DNSError](err) || has[streamError](err) || lostConnection(err)
}

// OfHost reports whether err is a fault that no retry would mend, but that another
// host need not share: an unknown name or a bad certificate.
func OfHost(err error) bool {
	return has[*net.DNSError](err) || has[*tls.CertificateVerificationError](err)
}

// Dialing reports whether err came from opening a connection.
func Dialing(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// WithoutURL strips the wrapper in which an http.Client quotes the URL.
func WithoutURL(err error) error {
	for {
		wrapper, ok := errors.AsType[*url.Error](err)
		if !ok {
			return err
		}
		err = wrapper.Err
	}
}

type timeoutError interface {
	error
	Timeout() bool
}

// streamError mirrors net/http's unexported HTTP/2 stream error, whose As method
// fills any struct with these fields.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "HTTP/2 stream error" }

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func permanent(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return true
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		// A TLS alert: the server has rejected us, unless it blames itself.
		return op.Err == nil || op.Err.Error() != "tls: internal error"
	}
	return err == nil || has[*net.AddrError](err) ||
		has[*tls.CertificateVerificationError](err) || has[tls.RecordHeaderError](err)
}

func lostConnection(err error) bool {
	if slices.ContainsFunc([]error{
		io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed, context.DeadlineExceeded,
		syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.ECONNABORTED, syscall.EPIPE,
	}, func(target error) bool { return errors.Is(err, target) }) {
		return true
	}

	// net/http gives these no type or variable to match.
	text := err.Error()
	return slices.ContainsFunc([]string{
		"GOAWAY",
		"http2: Transport: cannot retry err",
		"http2: client conn", // lost, closed, not usable, could not be established
		"http: server closed idle connection",
	}, func(phrase string) bool { return strings.Contains(text, phrase) }) ||
		// A proxy's answer to CONNECT comes back as its bare status text.
		slices.ContainsFunc([]int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout},
			func(status int) bool { return text == http.StatusText(status) })
}
