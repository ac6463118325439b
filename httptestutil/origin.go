package httptestutil

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const (
	// quickest is the least that any answer takes, so that a client which retries
	// without waiting cannot stop the virtual clock.
	quickest = time.Millisecond
	// never is a delay that no storm outlasts, and that can be added to without overflow.
	never = time.Duration(math.MaxInt64 / 4)
)

// Origin describes the server that a [Storm] calls. It holds no state, so one
// Origin serves any number of runs. The zero value answers 200 in a millisecond,
// the least that any answer takes.
type Origin struct {
	median time.Duration
	sigma  float64
	traits []Trait
}

// LogNormal returns a healthy origin of endless capacity, whose service times
// are log-normal around median. With sigma 0 they are all the same; with 0.3, one
// in a hundred is twice the median.
func LogNormal(median time.Duration, sigma float64) Origin {
	return Origin{median: median, sigma: sigma}
}

// With returns the origin with traits added. As in a chain, a request meets them
// in order: those after [Workers] act once a worker has taken the request up.
func (o Origin) With(traits ...Trait) Origin {
	o.traits = slices.Concat(o.traits, traits)
	return o
}

// A model decides the fate of a request that reaches it at a time since the
// storm began. It is asked once for each request, in order of arrival.
type model func(at time.Duration) fate

type fate struct {
	took    time.Duration // at most never
	status  int           // zero if the request is refused, reset or never answered
	header  http.Header
	body    string
	refused bool
}

// A world is what the parts of one run's model share.
type world struct {
	start  time.Time
	random *rand.Rand
}

func (o Origin) model(w world) (model, error) {
	errs := []error{
		invalidIf(o.median < 0, "LogNormal: median %v is negative", o.median),
		invalidIf(!isAmount(o.sigma), "LogNormal: sigma %v is not a finite number of 0 or more", o.sigma),
	}
	serve := model(func(time.Duration) fate {
		return fate{took: scale(o.median, math.Exp(o.sigma*w.random.NormFloat64())), status: http.StatusOK, body: "ok"}
	})
	for _, trait := range slices.Backward(o.traits) {
		errs = append(errs, trait.err)
		serve = trait.around(w, serve)
	}
	return serve, errors.Join(errs...)
}

func scale(d time.Duration, factor float64) time.Duration {
	return time.Duration(min(float64(d)*min(factor, math.MaxFloat64), float64(never)))
}

func isAmount(x float64) bool { return x >= 0 && !math.IsInf(x, 1) }

func invalidIf(invalid bool, format string, args ...any) error {
	if !invalid {
		return nil
	}
	return fmt.Errorf("httptestutil: "+format, args...)
}
