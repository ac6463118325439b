// Package settings checks, prints and merges policies' option structs.
package settings

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"time"
)

// A Problem is one bad setting.
type Problem struct {
	Policy string // the Go type, such as "Retry" or "cache.Policy"
	Field  string // the Go field, such as "Budget.Ratio"; empty for the policy as a whole
	Cause  string // completes a sentence that starts with the field
}

func (p *Problem) Error() string {
	if p.Field == "" {
		return fmt.Sprintf("keel: %s %s", p.Policy, p.Cause)
	}
	return fmt.Sprintf("keel: %s.%s %s", p.Policy, p.Field, p.Cause)
}

// A Check gathers all of one policy's problems.
type Check struct {
	policy   string
	problems []error
}

// For starts the check of a policy that is about to wrap next.
func For(policy string, next http.RoundTripper) *Check {
	c := &Check{policy: policy}
	c.That(!IsNil(next), "", "cannot wrap a nil RoundTripper")
	return c
}

// That records a problem with field unless ok.
func (c *Check) That(ok bool, field, cause string) {
	if !ok {
		c.problems = append(c.problems, &Problem{c.policy, field, cause})
	}
}

// Duration checks that d is not negative.
func (c *Check) Duration(field string, d time.Duration) {
	c.That(d >= 0, field, fmt.Sprintf("is %v, but cannot be negative", d))
}

// Count checks that n is not negative.
func (c *Check) Count(field string, n int) {
	c.That(n >= 0, field, fmt.Sprintf("is %d, but cannot be negative", n))
}

// Number checks that x is finite and not negative.
func (c *Check) Number(field string, x float64) {
	c.That(x >= 0 && !math.IsInf(x, 0), field, fmt.Sprintf("is %v, but must be a finite number, 0 or more", x))
}

// Share checks that x is from 0 to 1.
func (c *Check) Share(field string, x float64) {
	c.That(x >= 0 && x <= 1, field, fmt.Sprintf("is %v, but must be from 0 to 1", x))
}

// Err joins the problems, or returns nil.
func (c *Check) Err() error { return errors.Join(c.problems...) }

// IsNil reports whether an interface is nil, or holds a nil pointer or function.
func IsNil[Interface any](i Interface) bool {
	v := reflect.ValueOf(i)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}
