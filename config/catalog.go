package config

import (
	"cmp"
	"errors"
	"mime"
	"net/http"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/resume"
)

// catalog lists the policies that a file can make. A field that is data needs no
// mention here, unless 0 is a value of its own.
func catalog() map[string]func(l *loader, title string) *form {
	return map[string]func(*loader, string) *form{
		"breaker":    breakerForm,
		"bulkhead":   bulkheadForm,
		"cache":      cacheForm,
		"chaos":      chaosForm,
		"failover":   failoverForm,
		"fallback":   fallbackForm,
		"hedge":      hedgeForm,
		"rate_limit": rateLimitForm,
		"resume":     resumeForm,
		"retry":      retryForm,
		"timeout":    timeoutForm,
	}
}

func retryForm(l *loader, title string) *form {
	p := new(keel.Retry)
	f := l.formFor(title, p)
	f.zeroOK = []string{"max_elapsed"}
	f.word("max_attempts", func() { p.MaxAttempts = keel.Unlimited }, "unlimited")
	f.word("budget", func() { p.Budget.Off = true }, "off", "unlimited")
	f.statuses(&p.When, transientError)

	// Delay cannot say "at once", but Backoff can.
	var constant time.Duration
	f.keys["delay"], f.keys["backoff"] = into(&p.Delay, parseDuration), into(&constant, parseDuration)
	f.finish = func() error {
		switch {
		case f.has("backoff") && (f.has("delay") || f.has("multiplier")):
			return errors.New("has backoff, a constant wait, so it cannot also have delay or multiplier")
		case constant < 0:
			return errors.New("cannot have a negative backoff")
		case f.has("backoff"), f.has("delay") && p.Delay == 0:
			p.Backoff = keel.Every(constant)
		}
		return nil
	}
	return f
}

func breakerForm(l *loader, title string) *form {
	p := new(keel.Breaker)
	f := l.formFor(title, p)
	f.zeroOK = []string{"slow_call", "hold"}
	f.statuses(&p.When, breakerError)
	return f
}

func timeoutForm(l *loader, title string) *form {
	f := l.formFor(title, new(keel.Timeout))
	f.zeroOK = []string{"total", "headers", "idle", "patient"}
	return f
}

func bulkheadForm(l *loader, title string) *form {
	f := l.formFor(title, new(keel.Bulkhead))
	f.zeroOK = []string{"queue"}
	f.word("max_wait", func() {}, "unlimited")
	return f
}

func rateLimitForm(l *loader, title string) *form {
	p := new(keel.RateLimit)
	f := l.formFor(title, p)
	f.keys["max_wait"] = into(&p.MaxWait, func(text string) (time.Duration, error) {
		wait, err := parseDuration(text)
		return cmp.Or(wait, keel.NoWait), err
	})
	f.word("max_wait", func() { p.MaxWait = keel.NoWait }, "nowait")
	return f
}

func hedgeForm(l *loader, title string) *form {
	p := new(keel.Hedge)
	f := l.formFor(title, p)
	f.zeroOK = []string{"budget.per_second"}
	f.word("budget", func() { p.Budget.Off = true }, "off", "unlimited")
	f.statuses(&p.When, transientError)
	return f
}

func fallbackForm(l *loader, title string) *form {
	p := new(keel.Fallback)
	f := l.formFor(title, p)
	f.statuses(&p.When, fallbackError)

	status, contentType, body := http.StatusOK, "", ""
	delete(f.keys, "respond")
	f.keys["status"] = into(&status, parseFinalStatus)
	f.keys["body"] = into(&body, parseText)
	f.keys["content_type"] = into(&contentType, func(text string) (string, error) {
		mediaType, params, err := mime.ParseMediaType(text)
		if err != nil || !strings.Contains(mediaType, "/") {
			return "", errors.New("must be a media type, such as application/json")
		}
		return mime.FormatMediaType(mediaType, params), nil
	})
	f.finish = func() error {
		if !f.has("status") && !f.has("body") {
			return errors.New("needs a status or a body to answer with")
		}
		p.Respond = keel.Static(status, contentType, body)
		return nil
	}
	return f
}

func cacheForm(l *loader, title string) *form {
	f := l.formFor(title, new(cache.Policy))
	f.zeroOK = []string{"stale_if_error"}
	return f
}

func chaosForm(l *loader, title string) *form {
	p := new(chaos.Policy)
	f := l.formFor(title, p)
	f.zeroOK = []string{"rate"}
	delete(f.keys, "off")
	f.keys["enabled"] = into(&p.Off, func(text string) (bool, error) {
		enabled, err := parseBool(text)
		return !enabled, err
	})
	f.keys["fault"] = func(n *yaml.Node) error {
		p.Fault = l.fault(n)
		return nil
	}
	return f
}

func failoverForm(l *loader, title string) *form {
	p := new(failover.Policy)
	f := l.formFor(title, p)
	f.statuses(&p.When, failoverError)
	return f
}

func resumeForm(l *loader, title string) *form { return l.formFor(title, new(resume.Policy)) }
