package chaos_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/httptestutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// healthy answers 200 without a server.
type healthy struct{}

func (healthy) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// statuses returns what n calls of path get through policy.
func statuses(t require.TestingT, policy keel.Policy, path string, n int) []int {
	transport, err := policy.Wrap(healthy{})
	require.NoError(t, err)
	codes := make([]int, n)
	for i := range codes {
		resp, err := transport.RoundTrip(&http.Request{URL: &url.URL{Scheme: "http", Host: "api.test", Path: path}})
		require.NoError(t, err)
		codes[i] = resp.StatusCode
	}
	return codes
}

func share(codes []int, code int) float64 {
	n := 0
	for _, c := range codes {
		if c == code {
			n++
		}
	}
	return float64(n) / float64(len(codes))
}

func clientFor(t *testing.T, server *httptestutil.Server, policies ...keel.Policy) (*http.Client, *httptestutil.Recorder) {
	events := new(httptestutil.Recorder)
	client, err := keel.NewChain(policies...).Observe(events.Observe).WrapClient(&http.Client{Transport: server.Transport()})
	require.NoError(t, err)
	return client, events
}

func get(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestKeepsTheContract(t *testing.T) {
	httptestutil.CheckPolicy(t, func(string) keel.Policy {
		return &chaos.Policy{Rate: 1, Fault: chaos.OneOf(chaos.Latency(time.Millisecond), chaos.Cut(1<<30), chaos.Stall(1<<30))}
	})
}

func TestInjectsNothingUnlessAsked(t *testing.T) {
	for _, policy := range []*chaos.Policy{{}, {Fault: chaos.Reset()}, {Rate: 1, Off: true}} {
		assert.Equal(t, 1.0, share(statuses(t, policy, "/", 200), 200), policy.String())
	}
}

func TestTheDefaultFaultIs503(t *testing.T) {
	assert.Equal(t, []int{503, 503}, statuses(t, &chaos.Policy{Rate: 1}, "/", 2))
}

func TestASeedFixesTheSequenceAndTheRateHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const n = 500
		seed, rate := rapid.Uint64Min(1).Draw(t, "seed"), rapid.Float64Range(0, 1).Draw(t, "rate")
		run := func() []int {
			return statuses(t, &chaos.Policy{Rate: rate, Seed: seed, Fault: chaos.OneOf(chaos.Status(500), chaos.Status(502))}, "/", n)
		}
		codes := run()
		require.Equal(t, codes, run())
		sixSigma := 6 * math.Sqrt(0.25/n)
		require.InDelta(t, rate/2, share(codes, 500), sixSigma)
		require.InDelta(t, 1-rate, share(codes, 200), sixSigma)
	})
}

func TestOtherSeedsGiveOtherSequences(t *testing.T) {
	run := func(seed uint64) []int { return statuses(t, &chaos.Policy{Rate: 0.5, Seed: seed}, "/", 100) }
	assert.NotEqual(t, run(1), run(2))
	assert.NotEqual(t, run(0), run(0))
}

func TestSparedRequestsDoNotAdvanceTheSequence(t *testing.T) {
	policy := &chaos.Policy{Rate: 0.5, Seed: 7, Enabled: func(req *http.Request) bool { return req.URL.Path != "/health" }}
	assert.Equal(t, 1.0, share(statuses(t, policy, "/health", 50), 200))
	assert.Equal(t, statuses(t, &chaos.Policy{Rate: 0.5, Seed: 7}, "/", 50), statuses(t, policy, "/", 50))
}

func TestASwitchActsOnARunningClient(t *testing.T) {
	var faults chaos.Switch
	server := httptestutil.NewServer(t, httptestutil.OK("real"))
	client, events := clientFor(t, server, &chaos.Policy{Name: "drill", Rate: 1, Enabled: faults.Enabled})
	var bodies []string
	for _, turn := range []func(){func() {}, faults.On, faults.Off} {
		turn()
		body, err := get(t.Context(), client, server.URL)
		require.NoError(t, err)
		bodies = append(bodies, body)
	}
	assert.Equal(t, []string{"real", "503 injected by chaos\n", "real"}, bodies)
	require.Equal(t, []string{"status"}, events.Reasons(chaos.Injected))
	e := events.Events(chaos.Injected)[0]
	assert.Equal(t, []any{"chaos", "drill", 503}, []any{e.Policy, e.Name, e.Status})
}

func TestBadSettingsAreReportedTogether(t *testing.T) {
	_, err := (&chaos.Policy{Rate: math.NaN(), Fault: chaos.OneOf(
		chaos.Status(101), chaos.Error(nil), chaos.Latency(0), chaos.Cut(-1), chaos.Func(nil), chaos.OneOf(), chaos.Fault{},
	)}).Wrap(healthy{})
	require.Error(t, err)
	assert.Equal(t, []string{
		"keel: chaos.Policy.Rate is NaN, but must be from 0 to 1",
		"keel: chaos.Policy.Fault has Status(101), but a status must be from 200 to 599",
		`keel: chaos.Policy.Fault has Error("<nil>"), but the error cannot be nil`,
		"keel: chaos.Policy.Fault has Latency(0s), but the delay must be above 0",
		"keel: chaos.Policy.Fault has Cut(-1), but the count of bytes cannot be negative",
		"keel: chaos.Policy.Fault has Func(custom), but the function cannot be nil",
		"keel: chaos.Policy.Fault has OneOf(), but there must be a fault to choose",
		"keel: chaos.Policy.Fault has a zero Fault among its choices",
	}, strings.Split(err.Error(), "\n"))
}

func TestStringShowsTheFault(t *testing.T) {
	assert.Equal(t, "chaos.Policy{Fault: Status(503)}", new(chaos.Policy).String())
	assert.Equal(t, `chaos.Policy{Rate: 0.1, Fault: OneOf(Reset(), Stall(8), Latency(2s), Error("boom")), Off: true}`, (&chaos.Policy{
		Rate: 0.1, Off: true, Fault: chaos.OneOf(chaos.Reset(), chaos.Stall(8), chaos.Latency(2*time.Second), chaos.Error(errors.New("boom"))),
	}).String())
}
