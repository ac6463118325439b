package interop_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// text is the message of the service in these tests.
type text = wrapperspb.StringValue

var (
	say  = connect.Spec{Procedure: "/test.Echo/Say"}
	look = connect.Spec{Procedure: "/test.Echo/Look", IdempotencyLevel: connect.IdempotencyNoSideEffects}
	chat = connect.Spec{Procedure: "/test.Echo/Chat", StreamType: connect.StreamTypeBidi}
)

func unary(t *testing.T, chain *keel.Chain, url string, spec connect.Spec) (err error) {
	client := connect.NewClient(connecthttp.NewTransport(&http.Client{}, url, connecthttp.WithHTTPGet()))
	if chain != nil {
		client, err = newConnect(*chain, keel.NewTransport(), url, connecthttp.WithHTTPGet())
		require.NoError(t, err)
	}
	return client.CallUnary(t.Context(), spec, &text{Value: "hello"}, new(text))
}

func callUnary(t *testing.T, chain *keel.Chain, url string) error { return unary(t, chain, url, say) }

func callUnaryByGET(t *testing.T, chain *keel.Chain, url string) error {
	return unary(t, chain, url, look)
}

// eachWire runs test with a client of the echo service, over HTTP/2, under each
// preset and on the Connect and gRPC protocols.
func eachWire(t *testing.T, test func(t *testing.T, client *connect.Client)) {
	for name, options := range map[string][]connecthttp.Option{"Connect": nil, "gRPC": {connecthttp.WithGRPC()}} {
		t.Run(name, func(t *testing.T) {
			eachPreset(t, func(t *testing.T, chain keel.Chain) {
				test(t, connectClient(t, chain, httptestutil.Config{HTTP2: true}.NewServer(t, echoService()), options...))
			})
		})
	}
}

func connectClient(t *testing.T, chain keel.Chain, srv *httptestutil.Server, options ...connecthttp.Option) *connect.Client {
	client, err := newConnect(chain, srv.Transport(), srv.URL, options...)
	require.NoError(t, err)
	return client
}

func echoService() http.Handler {
	server, mux := connect.NewServer(), http.NewServeMux()
	server.Register(connect.Method{Spec: say, Handler: echo}, connect.Method{Spec: chat, Handler: echo})
	connecthttp.Mount(mux, server)
	return mux
}

// echo answers each message, except that "fail" and "crash" do as they say.
func echo(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
	info, _ := connect.CallInfoForServerContext(ctx)
	info.ResponseTrailer().Set("Farewell", "bye")
	for {
		message := new(text)
		switch err := stream.Receive(message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.Value == "fail": // on the Connect protocol a unary call gets a 429, which Standard retries
			return connect.NewError(connect.CodeResourceExhausted, "no room")
		case message.Value == "crash":
			panic(http.ErrAbortHandler)
		}
		if err := stream.Send(message); err != nil || spec.StreamType == connect.StreamTypeUnary {
			return err
		}
	}
}

type bidi struct {
	connect.ClientStream
	info *connect.CallInfo
}

func openStream(t *testing.T, client *connect.Client) bidi {
	ctx, info := connect.NewClientContext(t.Context())
	stream, err := client.CallClientStream(ctx, chat)
	require.NoError(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	return bidi{stream, info}
}

// exchange sends a message and returns the next to arrive.
func exchange(stream bidi, message string) (string, error) {
	if err := stream.Send(&text{Value: message}); err != nil && !errors.Is(err, io.EOF) { // after EOF, Receive has the cause
		return "", err
	}
	reply := new(text)
	err := stream.Receive(reply)
	return reply.Value, err
}

func requireEcho(t *testing.T, stream bidi, message string) {
	t.Helper()
	reply, err := exchange(stream, message)
	require.NoError(t, err)
	require.Equal(t, message, reply)
}

func TestConnectUnaryKeepsItsReplyAndTrailers(t *testing.T) {
	eachWire(t, func(t *testing.T, client *connect.Client) {
		ctx, info := connect.NewClientContext(t.Context())
		reply := new(text)

		err := client.CallUnary(ctx, say, &text{Value: "hello"}, reply)

		require.NoError(t, err)
		assert.Equal(t, "hello", reply.Value)
		assert.Equal(t, "bye", info.ResponseTrailer().Get("Farewell"))
	})
}

func TestConnectUnaryKeepsItsTypedError(t *testing.T) {
	eachWire(t, func(t *testing.T, client *connect.Client) {
		err := client.CallUnary(t.Context(), say, &text{Value: "fail"}, new(text))

		assert.Equal(t, connect.CodeResourceExhausted, connect.CodeOf(err))
		assert.Equal(t, "no room", errorAs[*connect.Error](t, err).Message())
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
	eachWire(t, func(t *testing.T, client *connect.Client) {
		stream := openStream(t, client)

		for _, message := range []string{"one", "two", "three"} {
			requireEcho(t, stream, message)
		}
		require.NoError(t, stream.CloseSend())

		err := stream.Receive(new(text))
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, "bye", stream.info.ResponseTrailer().Get("Farewell"))
	})
}

func TestConnectStreamThatBreaksDoesNotLookComplete(t *testing.T) {
	for message, code := range map[string]connect.Code{"fail": connect.CodeResourceExhausted, "crash": connect.CodeInternal} {
		t.Run(message, func(t *testing.T) {
			eachWire(t, func(t *testing.T, client *connect.Client) {
				stream := openStream(t, client)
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
				srv := httptestutil.Config{HTTP2: true, InMemory: true}.NewServer(t, echoService())
				stream := openStream(t, connectClient(t, c.chain(), srv, connecthttp.WithGRPC()))
				requireEcho(t, stream, "one")
				began := time.Now()

				err := stream.Receive(new(text))

				require.ErrorIs(t, err, keel.ErrTimeout)
				assert.NotErrorIs(t, err, io.EOF)
				assert.Equal(t, c.idle, time.Since(began))
			})
		})
	}
}
