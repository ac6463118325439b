package reauth_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// An api accepts the tokens t1, t2 and so on that it issues, until they are revoked.
type api struct {
	t             *testing.T
	server, other *httptestutil.Server
	policy        *reauth.Policy
	client        *http.Client
	events        httptestutil.Recorder

	issued, revoked atomic.Int32
	life            time.Duration               // of a token; zero for ever
	before          func(context.Context) error // runs in Token, and can fail it
}

func newAPI(t *testing.T, cfg httptestutil.Config) *api {
	a := &api{t: t}
	a.server, a.other = cfg.NewServer(t, a), cfg.NewServer(t, httptestutil.OK("other"))
	a.policy = &reauth.Policy{Origins: []string{a.server.URL}, Token: a.token}
	a.use(a.policy)
	return a
}

// inMemory runs test on each protocol, in virtual time.
func inMemory(t *testing.T, test func(t *testing.T, a *api)) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) { test(t, newAPI(t, cfg)) })
}

func (a *api) use(policies ...keel.Policy) {
	var err error
	a.client, err = keel.NewChain(policies...).Observe(a.events.Observe).WrapClient(&http.Client{Transport: a.server.Transport(a.other)})
	require.NoError(a.t, err)
}

func (a *api) token(ctx context.Context) (token string, expires time.Time, err error) {
	n := a.issued.Add(1)
	if a.before != nil {
		err = a.before(ctx)
	}
	if a.life != 0 {
		expires = time.Now().Add(a.life)
	}
	return fmt.Sprint("t", n), expires, err
}

func (a *api) revoke() { a.revoked.Store(a.issued.Load()) }

func (a *api) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var n int32
	if _, err := fmt.Sscanf(req.Header.Get("Authorization"), "Bearer t%d", &n); err != nil || n <= a.revoked.Load() {
		httptestutil.Status(401).Body("denied").ServeHTTP(w, req)
		return
	}
	httptestutil.OK(fmt.Sprint("t", n)).ServeHTTP(w, req)
}

func (a *api) request(ctx context.Context, method string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, a.server.URL+"/private", body)
	require.NoError(a.t, err)
	return req
}

// do returns the body of the response: the token that was accepted, or "denied".
func (a *api) do(req *http.Request) (string, error) {
	resp, err := a.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func (a *api) try() (string, error) { return a.do(a.request(a.t.Context(), http.MethodGet, nil)) }

// get is try, with an error as its text.
func (a *api) get() string {
	answer, err := a.try()
	if err != nil {
		return err.Error()
	}
	return answer
}

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
