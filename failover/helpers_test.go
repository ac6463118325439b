package failover_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keel/keel"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/internal/table"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A service is three replicas that answer with their names until told otherwise.
type service struct {
	t       *testing.T
	a, b, c *httptestutil.Server
	policy  *failover.Policy
	client  *http.Client
	events  httptestutil.Recorder
}

func newService(t *testing.T, cfg httptestutil.Config) *service {
	s := &service{t: t}
	s.a, s.b, s.c = cfg.NewServer(t, httptestutil.OK("a")), cfg.NewServer(t, httptestutil.OK("b")), cfg.NewServer(t, httptestutil.OK("c"))
	s.policy = &failover.Policy{Endpoints: []string{s.a.URL, s.b.URL, s.c.URL}}
	s.use(s.policy)
	return s
}

// inMemory runs test on each protocol, in virtual time.
func inMemory(t *testing.T, test func(t *testing.T, s *service)) {
	httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) { test(t, newService(t, cfg)) })
}

func (s *service) use(policies ...keel.Policy) {
	var err error
	s.client, err = keel.NewChain(policies...).Observe(s.events.Observe).WrapClient(&http.Client{Transport: s.a.Transport(s.b, s.c)})
	require.NoError(s.t, err)
}

func (s *service) counts() []int { return []int{s.a.Count(), s.b.Count(), s.c.Count()} }

func (s *service) request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	require.NoError(s.t, err)
	return req
}

// do returns a response as "200 a".
func (s *service) do(req *http.Request) (string, error) {
	resp, err := s.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

// send is do for a request to the preferred endpoint, and gives "error" for any.
func (s *service) send(method string, body io.Reader) string {
	answer, err := s.do(s.request(s.t.Context(), method, s.a.URL+"/orders", body))
	if err != nil {
		return "error"
	}
	return answer
}

func (s *service) get() string { return s.send(http.MethodGet, nil) }

func originOf(server *httptestutil.Server) string {
	u, _ := url.Parse(server.URL)
	return table.Origin(u).String()
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
