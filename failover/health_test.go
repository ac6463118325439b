package failover_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
)

func TestAFailedEndpointIsProbedOnceASecondUntilItHeals(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.a.Script(httptestutil.Status(503))
		for range 30 {
			assert.Equal(t, "200 b", s.get())
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, 3, s.a.Count())

		s.a.Script(httptestutil.OK("a"))
		assert.Equal(t, []string{"200 a", "200 a"}, []string{s.get(), s.get()})
		assert.Equal(t, 1, s.events.Count(failover.EndpointDown))
		assert.Equal(t, 1, s.events.Count(failover.EndpointUp))
	})
}

func TestOneCallAtATimePaysForAnEndpointThatHangs(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.use(s.policy, &keel.Timeout{Headers: 2 * time.Second})
		s.a.Script(httptestutil.Hang())
		assert.Equal(t, "200 b", s.get())

		var callers sync.WaitGroup
		for range 200 { // 10s of avoiding it, a probe of 2s, and 8s more
			callers.Go(func() { assert.Equal(t, "200 b", s.get()) })
			time.Sleep(100 * time.Millisecond)
		}
		callers.Wait()
		assert.Equal(t, 2, s.a.Count())
	})
}

func TestACallThatCannotMoveOnProbesLater(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		post := func() string { return s.send(http.MethodPost, strings.NewReader("charge")) }
		s.a.Script(httptestutil.Status(500), httptestutil.OK("a"))
		assert.Equal(t, "500 ", post())
		time.Sleep(4 * time.Second)
		assert.Equal(t, "200 b", post())
		time.Sleep(time.Second)
		assert.Equal(t, "200 a", post())
	})
}

func TestAvoidedEndpointsAreStillALastResort(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.a.Script(httptestutil.Status(503))
		s.b.Script(httptestutil.Status(503), httptestutil.OK("b"))
		s.c.Script(httptestutil.Status(503))
		assert.Equal(t, []string{"503 ", "200 b", "200 b"}, []string{s.get(), s.get(), s.get()})
		assert.Equal(t, []int{2, 3, 1}, s.counts())
	})
}

func TestATimeoutAboveStillSteersTheRetryAway(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.use(keel.Standard().Inside(s.policy))
		s.a.Script(httptestutil.Hang())
		assert.Equal(t, "200 b", s.get())
		assert.Equal(t, []int{1, 1, 0}, s.counts())
	})
}

func TestACutBodySteersTheNextCallAway(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		s.a.Script(httptestutil.CutBody(2, httptestutil.OK("0123456789")))
		assert.Equal(t, []string{"error", "200 b"}, []string{s.get(), s.get()})
	})
}

func TestHealthSurvivesARegistryUpdate(t *testing.T) {
	inMemory(t, func(t *testing.T, s *service) {
		routes := func(endpoints ...string) keel.Routes {
			return keel.Routes{"*": keel.NewChain(&failover.Policy{Endpoints: endpoints})}
		}
		registry, err := keel.NewRegistry(s.a.Transport(s.b, s.c), routes(s.a.URL, s.b.URL, s.c.URL))
		require.NoError(t, err)
		s.client = registry.Client()
		s.a.Script(httptestutil.Status(503))
		s.b.Script(httptestutil.Status(503), httptestutil.OK("b"))
		assert.Equal(t, "200 c", s.get())

		require.NoError(t, registry.Update(routes(s.a.URL, s.c.URL)))
		assert.Equal(t, "200 c", s.get())
		require.NoError(t, registry.Update(routes(s.a.URL, s.b.URL, s.c.URL)))
		assert.Equal(t, "200 b", s.get(), "an endpoint that left the list was forgotten")
		assert.Equal(t, 1, s.a.Count())
	})
}
