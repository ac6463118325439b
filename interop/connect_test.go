package interop_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

const procedure = "/test.Echo/Say"

func unary(t *testing.T, chain *keel.Chain, url string, options ...connect.ClientOption) (err error) {
	client := connect.NewClient[text, text](&http.Client{}, url+procedure, options...)
	if chain != nil {
		client, err = newConnect(*chain, keel.NewTransport(), url+procedure, options...)
		require.NoError(t, err)
	}
	_, err = client.CallUnary(t.Context(), connect.NewRequest(&text{Value: "hello"}))
	return err
}

func callUnary(t *testing.T, chain *keel.Chain, url string) error { return unary(t, chain, url) }

func callUnaryByGET(t *testing.T, chain *keel.Chain, url string) error {
	return unary(t, chain, url, connect.WithHTTPGet(), connect.WithIdempotency(connect.IdempotencyNoSideEffects))
}

// A wire serves handler over HTTP/2, and returns a client of it.
type wire func(handler http.Handler) *connect.Client[text, text]

// eachWire runs test under each preset, on the Connect and gRPC protocols.
func eachWire(t *testing.T, test func(t *testing.T, serve wire)) {
	for name, options := range map[string][]connect.ClientOption{"Connect": nil, "gRPC": {connect.WithGRPC()}} {
		t.Run(name, func(t *testing.T) {
			eachPreset(t, func(t *testing.T, chain keel.Chain) {
				test(t, func(handler http.Handler) *connect.Client[text, text] {
					return connectClient(t, chain, httptestutil.Config{HTTP2: true}.NewServer(t, handler), options...)
				})
			})
		})
	}
}

func connectClient(t *testing.T, chain keel.Chain, srv *httptestutil.Server, options ...connect.ClientOption) *connect.Client[text, text] {
	client, err := newConnect(chain, srv.Transport(), srv.URL+procedure, options...)
	require.NoError(t, err)
	return client
}

// echoStream answers each message, except that "fail" and "crash" do as they say.
func echoStream() http.Handler {
	return connect.NewBidiStreamHandler(procedure, func(_ context.Context, stream *connect.BidiStream[text, text]) error {
		stream.ResponseTrailer().Set("Farewell", "bye")
		for {
			message, err := stream.Receive()
			switch {
			case errors.Is(err, io.EOF):
				return nil
			case err != nil:
				return err
			case message.Value == "fail":
				return connect.NewError(connect.CodeAborted, errors.New("failed"))
			case message.Value == "crash":
				panic(http.ErrAbortHandler)
			}
			if err := stream.Send(message); err != nil {
				return err
			}
		}
	})
}

type bidi = connect.BidiStreamForClient[text, text]

func openStream(t *testing.T, client *connect.Client[text, text]) *bidi {
	stream := client.CallBidiStream(t.Context())
	t.Cleanup(func() { _, _ = stream.CloseRequest(), stream.CloseResponse() })
	return stream
}

// exchange sends a message and returns the next to arrive.
func exchange(stream *bidi, message string) (string, error) {
	if err := stream.Send(&text{Value: message}); err != nil && !errors.Is(err, io.EOF) { // after EOF, Receive has the cause
		return "", err
	}
	reply, err := stream.Receive()
	return reply.GetValue(), err
}

func requireEcho(t *testing.T, stream *bidi, message string) {
	t.Helper()
	reply, err := exchange(stream, message)
	require.NoError(t, err)
	require.Equal(t, message, reply)
}

func TestConnectUnaryKeepsItsReplyAndTrailers(t *testing.T) {
	eachWire(t, func(t *testing.T, serve wire) {
		client := serve(connect.NewUnaryHandler(procedure, func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
			resp := connect.NewResponse(req.Msg)
			resp.Trailer().Set("Farewell", "bye")
			return resp, nil
		}))

		resp, err := client.CallUnary(t.Context(), connect.NewRequest(&text{Value: "hello"}))

		require.NoError(t, err)
		assert.Equal(t, "hello", resp.Msg.Value)
		assert.Equal(t, "bye", resp.Trailer().Get("Farewell"))
	})
}

func TestConnectUnaryKeepsItsTypedError(t *testing.T) {
	eachWire(t, func(t *testing.T, serve wire) {
		// On the Connect protocol this is a 429, which Standard retries.
		client := serve(connect.NewUnaryHandler(procedure, func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
			return nil, connect.NewError(connect.CodeResourceExhausted, errors.New("no room for "+req.Msg.Value))
		}))

		_, err := client.CallUnary(t.Context(), connect.NewRequest(&text{Value: "hello"}))

		assert.Equal(t, connect.CodeResourceExhausted, connect.CodeOf(err))
		assert.Equal(t, "no room for hello", errorAs[*connect.Error](t, err).Message())
	})
}

func TestConnectGivesCodesToTimeoutsAndRefusals(t *testing.T) {
	srv := httptestutil.NewServer(t, httptestutil.Hang())

	err := callUnary(t, new(impatient(keel.Timeout{Headers: 20 * time.Millisecond})), srv.URL)
	require.ErrorIs(t, err, keel.ErrTimeout)
	assert.Equal(t, connect.CodeDeadlineExceeded, connect.CodeOf(err))

	err = callUnary(t, new(isolated()), srv.URL)
	require.ErrorIs(t, err, keel.ErrCircuitOpen)
	assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(err))
}

func TestConnectStreamRunsBothWaysAtOnce(t *testing.T) {
	eachWire(t, func(t *testing.T, serve wire) {
		stream := openStream(t, serve(echoStream()))

		for _, message := range []string{"one", "two", "three"} {
			requireEcho(t, stream, message)
		}
		require.NoError(t, stream.CloseRequest())

		_, err := stream.Receive()
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, "bye", stream.ResponseTrailer().Get("Farewell"))
	})
}

func TestConnectStreamThatBreaksDoesNotLookComplete(t *testing.T) {
	for message, code := range map[string]connect.Code{"fail": connect.CodeAborted, "crash": connect.CodeInternal} {
		t.Run(message, func(t *testing.T) {
			eachWire(t, func(t *testing.T, serve wire) {
				stream := openStream(t, serve(echoStream()))
				requireEcho(t, stream, "one")

				_, err := exchange(stream, message)

				assert.NotErrorIs(t, err, io.EOF)
				assert.Equal(t, code, connect.CodeOf(err))
			})
		})
	}
}

func TestConnectStreamThatIsRefusedDoesNotBlock(t *testing.T) {
	stream := openStream(t, connectClient(t, isolated(), httptestutil.Config{HTTP2: true}.NewServer(t)))

	_, err := exchange(stream, "one")

	assert.ErrorIs(t, err, keel.ErrCircuitOpen)
}

func TestConnectStreamMayBeQuietUntilIdle(t *testing.T) {
	for name, c := range map[string]struct {
		chain func() keel.Chain
		idle  time.Duration
	}{"ForSDK": {keel.ForSDK, 30 * time.Minute}, "Standard": {keel.Standard, time.Minute}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := httptestutil.Config{HTTP2: true, InMemory: true}.NewServer(t, echoStream())
				stream := openStream(t, connectClient(t, c.chain(), srv, connect.WithGRPC()))
				requireEcho(t, stream, "one")
				began := time.Now()

				_, err := stream.Receive()

				require.ErrorIs(t, err, keel.ErrTimeout)
				assert.NotErrorIs(t, err, io.EOF)
				assert.Equal(t, c.idle, time.Since(began))
			})
		})
	}
}
