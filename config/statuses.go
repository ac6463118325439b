package config

import (
	"net/http"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel"
	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/neterr"
)

// statuses adds the key that stands for When. The list judges responses only:
// one who narrows a retry to 503 still wants a refused connection retried. Errors
// go to onError, which judges them as the policy does when When is nil.
func (f *form) statuses(when *keel.Predicate, onError func(*http.Request, error) bool) {
	f.keys["statuses"] = func(n *yaml.Node) error {
		var listed [600]bool
		for _, item := range items(n) {
			span, err := scalar(item, parseStatuses)
			if err != nil {
				f.report(item.Line, "an item of %s.statuses %v", f.title, err)
				continue
			}
			for status := span.first; status <= span.last; status++ {
				listed[status] = true
			}
		}
		*when = func(req *http.Request, resp *http.Response, err error) bool {
			if err != nil {
				return onError(req, err)
			}
			return uint(resp.StatusCode) < uint(len(listed)) && listed[resp.StatusCode]
		}
		return nil
	}
}

func transientError(req *http.Request, err error) bool { return keel.Transient(req, nil, err) }

func fallbackError(req *http.Request, err error) bool {
	return transientError(req, err) || keel.IsRefusal(err)
}

// breakerError counts a caller's deadline too: a Breaker asks about one only after
// the server has had a fair chance.
func breakerError(req *http.Request, err error) bool {
	return transientError(req, err) || call.Call{Req: req}.Ended()
}

func failoverError(req *http.Request, err error) bool {
	return transientError(req, err) || neterr.OfHost(err)
}

type statusSpan struct{ first, last int }

// parseStatuses reads 503, 5xx or 502-504.
func parseStatuses(text string) (statusSpan, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	from, to, isRange := strings.Cut(lower, "-")
	if class, isClass := strings.CutSuffix(lower, "xx"); isClass {
		from, to = class+"00", class+"99"
	} else if !isRange {
		to = from
	}
	first, err1 := parseFinalStatus(from)
	last, err2 := parseFinalStatus(to)
	if err1 != nil || err2 != nil || first > last {
		return statusSpan{}, mustBe(text, "a status from 200 to 599, a class such as 5xx, or a range such as 502-504")
	}
	return statusSpan{first, last}, nil
}

func parseFinalStatus(text string) (int, error) {
	status, err := parseCount(text)
	if err != nil || status < 200 || status > 599 {
		return 0, mustBe(text, "a status from 200 to 599")
	}
	return status, nil
}
