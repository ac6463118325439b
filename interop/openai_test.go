package interop_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

// tlsServer starts a server for the SDK, which sends no key over plain HTTP.
func tlsServer(t *testing.T, steps ...http.Handler) *httptestutil.Server {
	return httptestutil.Config{TLS: true}.NewServer(t, steps...)
}

func openAIClient(t *testing.T, chain *keel.Chain, srv *httptestutil.Server, options ...option.RequestOption) *openai.Client {
	options = append(options, option.WithBaseURL(srv.URL), option.WithAPIKey("key"), option.WithMaxRetryDelay(time.Millisecond))
	if chain == nil {
		return new(openai.NewClient(append(options, option.WithHTTPClient(srv.Client()))...))
	}
	client, err := newOpenAI(*chain, srv.Transport(), options...)
	require.NoError(t, err)
	return &client
}

func prompt() openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "model", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hello")}}
}

func getModel(t *testing.T, chain *keel.Chain, srv *httptestutil.Server) error {
	_, err := openAIClient(t, chain, srv).Models.Get(t.Context(), "model")
	return err
}

func completeChat(t *testing.T, chain *keel.Chain, srv *httptestutil.Server) error {
	_, err := openAIClient(t, chain, srv).Chat.Completions.New(t.Context(), prompt())
	return err
}

// streamWord sends one part of a chat's answer, and then plays rest.
func streamWord(word string, rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":%q}}]}\n\n", word)
		_ = http.NewResponseController(w).Flush()
		rest(w, req)
	}
}

func streamDone(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "data: [DONE]\n\n") }

// endPolitely ends the body in good order, once it sees that the client is leaving.
func endPolitely(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

// readChat returns a streamed answer, and calls onWord as each part arrives.
func readChat(ctx context.Context, client *openai.Client, onWord func()) (answer string, err error) {
	stream := client.Chat.Completions.NewStreaming(ctx, prompt())
	defer func() { _ = stream.Close() }()
	for stream.Next() {
		answer += stream.Current().Choices[0].Delta.Content
		onWord()
	}
	return answer, stream.Err()
}

func TestOpenAIKeepsItsTypedErrors(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		srv := tlsServer(t, jsonReply(http.StatusTooManyRequests, `{"error":{"code":"insufficient_quota"}}`))

		err := errorAs[*openai.Error](t, completeChat(t, &chain, srv))

		assert.Equal(t, http.StatusTooManyRequests, err.StatusCode)
		assert.Equal(t, "insufficient_quota", err.Code)
	})
}

func TestOpenAIRetriesARefusalWithoutReachingTheServer(t *testing.T) {
	srv := tlsServer(t)
	chain, calls := counting(isolated())

	require.ErrorIs(t, completeChat(t, &chain, srv), keel.ErrCircuitOpen)
	assert.Equal(t, 3, *calls)
	assert.Zero(t, srv.Count())
}

func TestOpenAICanLeaveRetriesToTheChain(t *testing.T) {
	srv := tlsServer(t, jsonReply(http.StatusServiceUnavailable, `{}`))
	chain := quickStandard().Tune(&keel.Retry{OverSDK: true})

	_, err := openAIClient(t, &chain, srv, option.WithMaxRetries(0)).Models.Get(t.Context(), "model")

	assert.Equal(t, http.StatusServiceUnavailable, errorAs[*openai.Error](t, err).StatusCode)
	assert.Equal(t, 5, srv.Count())
}

func TestOpenAIStillRefusesARedirectToAnotherOrigin(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		other := tlsServer(t, jsonReply(http.StatusOK, `{}`))
		srv := tlsServer(t, httptestutil.Status(http.StatusTemporaryRedirect).Header("Location", other.URL))
		client, err := newOpenAI(chain, srv.Transport(other), option.WithBaseURL(srv.URL), option.WithAPIKey("key"))
		require.NoError(t, err)

		_, err = client.Chat.Completions.New(t.Context(), prompt())

		require.Error(t, err)
		assert.Equal(t, 1, srv.Count())
		assert.Zero(t, other.Count())
	})
}

func TestOpenAIStreamArrivesAsItIsSent(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		heard := make(chan struct{})
		srv := tlsServer(t, streamWord("one ", func(w http.ResponseWriter, req *http.Request) {
			select {
			case <-heard:
				streamWord("two", streamDone)(w, req)
			case <-req.Context().Done():
			}
		}))

		answer, err := readChat(t.Context(), openAIClient(t, &chain, srv), sync.OnceFunc(func() { close(heard) }))

		require.NoError(t, err)
		assert.Equal(t, "one two", answer)
	})
}

func TestOpenAIModelMayThinkForMinutes(t *testing.T) {
	const thought = 4 * time.Minute
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
			cfg.TLS = true
			afterAPause := httptestutil.Delay(thought, streamWord("two", streamDone))
			srv := cfg.NewServer(t, httptestutil.Delay(thought, streamWord("one ", afterAPause.ServeHTTP)))

			answer, err := readChat(t.Context(), openAIClient(t, &chain, srv), func() {})

			require.NoError(t, err)
			assert.Equal(t, "one two", answer)
			assert.Equal(t, 1, srv.Count())
		})
	})
}

func TestOpenAIStreamThatIsCutFails(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		httptestutil.EachProtocol(t, func(t *testing.T, cfg httptestutil.Config) {
			cfg.TLS = true
			srv := cfg.NewServer(t, streamWord("one ", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))

			answer, err := readChat(t.Context(), openAIClient(t, &chain, srv), func() {})

			require.Error(t, err)
			assert.Equal(t, "one ", answer)
			assert.Equal(t, 1, srv.Count())
		})
	})
}

// The server's last chunk races the client's closing of the connection, and the
// SDK takes a clean end for a whole answer. Many streams give that race its chance.
func TestOpenAIStreamThatIsStoppedNeverLooksComplete(t *testing.T) {
	const streams, limit = 60, 100 * time.Millisecond
	for name, c := range map[string]struct {
		chain  keel.Chain
		cancel bool
		want   error
	}{
		"by Idle":       {chain: keel.NewChain(&keel.Timeout{Idle: limit}), want: keel.ErrTimeout},
		"by Total":      {chain: keel.NewChain(&keel.Timeout{Total: limit}), want: keel.ErrTimeout},
		"by the caller": {chain: keel.ForSDK(), cancel: true, want: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			client := openAIClient(t, &c.chain, tlsServer(t, streamWord("one ", endPolitely)))
			var wg sync.WaitGroup
			for range streams {
				wg.Go(func() {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					_, err := readChat(ctx, client, func() {
						if c.cancel {
							time.AfterFunc(limit, cancel)
						}
					})
					assert.ErrorIs(t, err, c.want)
				})
			}
			wg.Wait()
		})
	}
}
