package interop_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v87"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func createCustomer(t *testing.T, chain *keel.Chain, url string) error {
	return createCustomerWith(t, chain, stripe.BackendConfig{URL: &url})
}

func createCustomerWith(t *testing.T, chain *keel.Chain, config stripe.BackendConfig) (err error) {
	config.LeveledLogger, config.EnableTelemetry = &stripe.LeveledLogger{Level: stripe.LevelNull}, new(false)
	backends := stripe.NewBackendsWithConfig(&config)
	if chain != nil {
		backends, err = newStripeBackends(*chain, config)
		require.NoError(t, err)
	}
	backends.API.(*stripe.BackendImplementation).SetNetworkRetriesSleep(false)

	client := stripe.NewClient("key", stripe.WithBackends(backends))
	_, err = client.V1Customers.Create(t.Context(), &stripe.CustomerCreateParams{Description: new("first")})
	return err
}

func requireOneWrite(t *testing.T, srv *httptestutil.Server, requests int) {
	t.Helper()
	require.Equal(t, requests, srv.Count())
	key := srv.Requests()[0].Header.Get("Idempotency-Key")
	require.NotEmpty(t, key)
	for _, req := range srv.Requests() {
		require.Equal(t, key, req.Header.Get("Idempotency-Key"))
		require.Equal(t, "description=first", req.Body)
	}
}

func TestStripeKeepsItsTypedErrors(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		srv := httptestutil.NewServer(t,
			jsonReply(http.StatusPaymentRequired, `{"error":{"type":"card_error","code":"card_declined"}}`),
			jsonReply(http.StatusInternalServerError, `{"error":{"type":"api_error"}}`))

		assert.Equal(t, stripe.ErrorCodeCardDeclined, errorAs[*stripe.Error](t, createCustomer(t, &chain, srv.URL)).Code)
		assert.Equal(t, stripe.ErrorTypeAPI, errorAs[*stripe.Error](t, createCustomer(t, &chain, srv.URL)).Type)
	})
}

func TestStripeRetriesWithOneKeyUnderForSDK(t *testing.T) {
	srv := httptestutil.NewServer(t, httptestutil.Drop(), httptestutil.Reset(), jsonReply(http.StatusOK, `{}`))

	require.NoError(t, createCustomer(t, new(keel.ForSDK()), srv.URL))
	requireOneWrite(t, srv, 3)
}

func TestStripeRetriesARefusalWithoutReachingTheServer(t *testing.T) {
	srv := httptestutil.NewServer(t)
	chain, calls := counting(isolated())

	require.ErrorIs(t, createCustomer(t, &chain, srv.URL), keel.ErrCircuitOpen)
	assert.Equal(t, 3, *calls)
	assert.Zero(t, srv.Count())
}

func TestStripeCanLeaveRetriesToStandard(t *testing.T) {
	failure := func(status int) httptestutil.Reply { return jsonReply(status, `{"error":{"type":"api_error"}}`) }
	for name, c := range map[string]struct {
		fault    http.Handler
		requests int
	}{
		"dropped":           {httptestutil.Drop(), 5},
		"503":               {failure(http.StatusServiceUnavailable), 5},
		"told to retry":     {failure(http.StatusConflict).Header("Stripe-Should-Retry", "true"), 5},
		"told not to retry": {failure(http.StatusInternalServerError).Header("Stripe-Should-Retry", "false"), 1},
	} {
		t.Run(name, func(t *testing.T) {
			srv := httptestutil.NewServer(t, c.fault)

			err := createCustomerWith(t, new(quickStandard()), stripe.BackendConfig{URL: &srv.URL, MaxNetworkRetries: stripe.Int64(0)})

			require.Error(t, err)
			requireOneWrite(t, srv, c.requests)
		})
	}
}
