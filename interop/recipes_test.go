package interop_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/coder/websocket"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"
	"github.com/stripe/stripe-go/v87"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/keel/keel"
	"github.com/keel/keel/reauth"
)

func newS3(chain keel.Chain, options s3.Options) (*s3.Client, error) {
	own := options.HTTPClient
	if own == nil {
		own = awshttp.NewBuildableClient()
	}
	doer, err := chain.WrapDoer(own)
	if err != nil {
		return nil, err
	}
	options.HTTPClient = doer
	return s3.New(options), nil
}

func newOpenAI(chain keel.Chain, base http.RoundTripper, options ...option.RequestOption) (openai.Client, error) {
	client, err := chain.WrapClient(&http.Client{Transport: base}) // a nil base means keel.NewTransport
	if err != nil {
		return openai.Client{}, err
	}
	return openai.NewClient(append(options, option.WithHTTPClient(client))...), nil
}

func newGitHub(chain keel.Chain, options ...github.ClientOptionsFunc) (*github.Client, error) {
	client, err := chain.Client()
	if err != nil {
		return nil, err
	}
	return github.NewClient(append(options, github.WithHTTPClient(client))...)
}

func newStripeBackends(chain keel.Chain, config stripe.BackendConfig) (*stripe.Backends, error) {
	client, err := chain.Client()
	if err != nil {
		return nil, err
	}
	client.Timeout = 80 * time.Second // as in the client that this one replaces
	config.HTTPClient = client
	return stripe.NewBackendsWithConfig(&config), nil
}

func withClientCredentials(origin string, config *clientcredentials.Config) keel.Chain {
	return keel.Standard().Outside(&reauth.Policy{
		Origins: []string{origin},
		Token: func(ctx context.Context) (string, time.Time, error) {
			token, err := config.Token(ctx) // unlike a TokenSource, this has no cache
			if err != nil {
				return "", time.Time{}, err
			}
			return token.AccessToken, token.Expiry, nil
		},
	})
}

func withRefreshToken(origin string, config *oauth2.Config, refreshToken string) keel.Chain {
	var mu sync.Mutex
	return keel.Standard().Outside(&reauth.Policy{
		Origins: []string{origin},
		Token: func(ctx context.Context) (string, time.Time, error) {
			mu.Lock()
			defer mu.Unlock()
			// A new source with no access token has nothing to answer from.
			token, err := config.TokenSource(ctx, &oauth2.Token{RefreshToken: refreshToken}).Token()
			if err != nil {
				return "", time.Time{}, err
			}
			refreshToken = token.RefreshToken // the server may have rotated it
			return token.AccessToken, token.Expiry, nil
		},
	})
}

func newConnect(chain keel.Chain, base http.RoundTripper, url string, options ...connecthttp.Option) (*connect.Client, error) {
	client, err := chain.WrapClient(&http.Client{Transport: base})
	if err != nil {
		return nil, err
	}
	return connect.NewClient(connecthttp.NewTransport(client, url, options...)), nil
}

func dialWebSocket(ctx context.Context, chain keel.Chain, url string) (*websocket.Conn, *http.Response, error) {
	client, err := chain.Client()
	if err != nil {
		return nil, nil, err
	}
	return websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: client})
}

func newProxy(chain keel.Chain, target *url.URL) (*httputil.ReverseProxy, error) {
	transport, err := chain.Wrap(nil)
	if err != nil {
		return nil, err
	}
	return &httputil.ReverseProxy{
		Transport: transport,
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if e, ok := errors.AsType[*keel.Error](err); ok && e.RetryAfter > 0 {
				w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(e.RetryAfter.Seconds()))))
			}
			switch {
			case keel.IsRefusal(err):
				w.WriteHeader(http.StatusServiceUnavailable)
			case errors.Is(err, keel.ErrTimeout):
				w.WriteHeader(http.StatusGatewayTimeout)
			default:
				w.WriteHeader(http.StatusBadGateway)
			}
		},
	}, nil
}
