package cache_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
)

func TestWaitsAndDeadlinesBelowASharedFetchOutlastItsLeader(t *testing.T) {
	slowToken := func(url string) keel.Policy {
		return &reauth.Policy{Origins: []string{url}, Token: func(context.Context) (string, time.Time, error) {
			time.Sleep(2 * time.Second)
			return "token", time.Time{}, nil
		}}
	}
	ownTimeout := func(string) keel.Policy {
		return keel.PolicyFunc(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
			ctx, cancel := context.WithTimeout(req.Context(), 3*time.Second)
			defer cancel()
			<-ctx.Done()
			return nil, ctx.Err()
		})
	}
	for took, below := range map[time.Duration]func(string) keel.Policy{2 * time.Second: slowToken, 6 * time.Second: ownTimeout} {
		httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
			server := cfg.NewServer(t, httptestutil.Status(http.StatusNoContent))
			client, err := keel.NewChain(&cache.Policy{}, below(server.URL)).WrapClient(server.Client())
			require.NoError(t, err)

			began := time.Now()
			var leader sync.WaitGroup
			leader.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
				_, err := client.Do(req)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
			time.Sleep(time.Millisecond)
			_, _ = client.Get(server.URL)
			assert.Equal(t, took, time.Since(began))
			leader.Wait()
		})
	}
}
