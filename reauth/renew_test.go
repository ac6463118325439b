package reauth_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/reauth"
)

var errDown = errors.New("issuer is down")

func down(context.Context) error { return errDown }

func TestRenewalAheadOfExpiryDelaysNobody(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.life, a.before = time.Hour, takes(time.Second)
		require.Equal(t, "t1", a.get())
		time.Sleep(58 * time.Minute)
		assert.Equal(t, "t1", a.get())
		assert.EqualValues(t, 1, a.issued.Load())

		time.Sleep(time.Minute)
		began := time.Now()
		assert.Equal(t, []string{"t1", "t1"}, []string{a.get(), a.get()})
		assert.Zero(t, time.Since(began))
		time.Sleep(2 * time.Second)
		assert.Equal(t, "t2", a.get())

		time.Sleep(time.Hour - 5*time.Second)
		assert.Equal(t, "t3", a.get(), "so close to expiry, the call waits")
		time.Sleep(2 * time.Hour)
		assert.Equal(t, "t4", a.get())
		assert.Equal(t, []string{"first", "expiring", "expiring", "expired"}, a.events.Reasons(reauth.Renewed))
	})
}

func TestNoExpiredTokenIsEverSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		life := time.Duration(rapid.Int64Range(1e6, 1e13).Draw(t, "life"))
		pauses := rapid.SliceOfN(rapid.Float64Range(0, 1.2), 1, 20).Draw(t, "pauses in lives")
		rapid.SyncTest(t, func(t *rapid.T) {
			policy := &reauth.Policy{Origins: []string{"https://api.test"}, Token: func(context.Context) (string, time.Time, error) {
				expires := time.Now().Add(life)
				return expires.Format(time.RFC3339Nano), expires, nil
			}}
			for _, pause := range pauses {
				header, err := authorization(t, policy, &http.Request{URL: &url.URL{Scheme: "https", Host: "api.test"}})
				require.NoError(t, err)
				expires, err := time.Parse("Bearer "+time.RFC3339Nano, header)
				require.NoError(t, err)
				require.Positive(t, time.Until(expires))
				time.Sleep(time.Duration(pause * float64(life)))
			}
		})
	})
}

func TestATokenThatComesExpiredIsKeptForASecond(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.life = -time.Minute
		assert.Equal(t, []string{"t1", "t1"}, []string{a.get(), a.get()})
		time.Sleep(time.Second)
		assert.Equal(t, "t2", a.get())
	})
}

func TestTheOldTokenServesWhileRenewalFails(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.life = time.Hour
		require.Equal(t, "t1", a.get())
		a.before = down
		time.Sleep(time.Hour - time.Second)
		assert.Equal(t, []string{"t1", "t1"}, []string{a.get(), a.get()})
		time.Sleep(time.Second)
		_, err := a.try()
		assert.ErrorIs(t, err, errDown)
	})
}

func TestAFailingIssuerIsNotHammered(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.before = down
		for range 600 {
			_, err := a.try()
			require.ErrorIs(t, err, errDown)
			require.ErrorIs(t, err, reauth.ErrNoToken)
			refusal, _ := errors.AsType[*keel.Error](err)
			require.Positive(t, refusal.RetryAfter)
			time.Sleep(100 * time.Millisecond)
		}
		assert.InDelta(t, 10, a.issued.Load(), 2, "in a minute")
		assert.EqualValues(t, a.issued.Load(), a.events.Count(reauth.RenewalFailed))
		assert.Zero(t, a.server.Count())

		a.before = nil
		time.Sleep(13 * time.Second)
		_, err := a.try()
		assert.NoError(t, err)
	})
}

func TestThe401IsKeptWhenRenewalFails(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		require.Equal(t, "t1", a.get())
		a.revoke()
		a.before = down
		assert.Equal(t, "denied", a.get())
		assert.Equal(t, []string{"no_token"}, a.events.Reasons(reauth.Declined))
	})
}

func TestATokenRevokedTwiceInARowFailsOnlyOneCall(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		require.Equal(t, "t1", a.get())
		a.revoked.Store(2)
		assert.Equal(t, []string{"denied", "t3"}, []string{a.get(), a.get()})

		a.revoked.Store(100)
		for range 20 {
			require.Equal(t, "denied", a.get())
		}
		assert.EqualValues(t, 5, a.issued.Load(), "after two that were never accepted, it pauses")
	})
}

func TestTheRenewalOutlivesItsFirstCaller(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.before = takes(10 * time.Second)
		for _, want := range []string{"t1", "t2"} { // the first token, then one after a 401
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			began := time.Now()
			_, err := a.do(a.request(ctx, http.MethodGet, nil))
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, time.Second, time.Since(began))

			assert.Equal(t, want, a.get())
			assert.Equal(t, 10*time.Second, time.Since(began))
			a.revoke()
		}
	})
}

func TestAMisbehavingTokenFunctionIsAnError(t *testing.T) {
	for want, token := range map[string]func(context.Context) (string, time.Time, error){
		"panicked: bug":     func(context.Context) (string, time.Time, error) { panic("bug") },
		"did not return":    func(context.Context) (string, time.Time, error) { runtime.Goexit(); return "", time.Time{}, nil },
		"is empty":          fixed(" "),
		"control character": fixed("secret\r\nX-Other: 1"),
		"connection lost": func(context.Context) (string, time.Time, error) {
			return "", time.Now(), &url.Error{Op: "Post", URL: "https://issuer.test/?secret", Err: errors.New("connection lost")}
		},
	} {
		policy := &reauth.Policy{Origins: []string{"https://api.test"}, Token: token}
		reader, writer := io.Pipe()
		req, err := http.NewRequest(http.MethodPut, "https://api.test", reader)
		require.NoError(t, err)
		_, err = authorization(t, policy, req)
		require.ErrorIs(t, err, reauth.ErrNoToken)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
		_, err = writer.Write(nil)
		assert.ErrorIs(t, err, io.ErrClosedPipe, "the request's body is closed")
	}
}

func TestTheRenewalIsBoundedEvenIfTokenIgnoresItsContext(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.before = func(context.Context) error {
			if a.issued.Load() == 1 {
				time.Sleep(time.Hour)
			}
			return nil
		}
		began := time.Now()
		_, err := a.try()
		assert.True(t, os.IsTimeout(err), "%v", err)
		assert.ErrorContains(t, err, "took over 30s (Timeout)")
		assert.Equal(t, 30*time.Second, time.Since(began))

		time.Sleep(time.Second)
		assert.Equal(t, "t2", a.get())
		synctest.Sleep(time.Hour)
		assert.Equal(t, "t2", a.get(), "the late result is dropped")
	})
}

func TestTokenMayCallThroughTheSameClient(t *testing.T) {
	inMemory(t, func(t *testing.T, a *api) {
		a.use(a.policy, &keel.Bulkhead{Limit: 1})
		type tenantKey struct{}
		a.before = func(ctx context.Context) error {
			assert.Equal(t, "acme", ctx.Value(tenantKey{}))
			assert.Nil(t, httptrace.ContextClientTrace(ctx))
			answer, err := a.do(a.request(ctx, http.MethodPost, nil))
			assert.Equal(t, "denied", answer, "it went with no token")
			return err
		}
		a.revoked.Store(1)
		ctx := httptrace.WithClientTrace(context.WithValue(t.Context(), tenantKey{}, "acme"), &httptrace.ClientTrace{})
		answer, err := a.do(a.request(ctx, http.MethodGet, nil))
		require.NoError(t, err)
		assert.Equal(t, "t2", answer)
	})
}
