package keelotel

import (
	"cmp"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/keel/keel"
)

// other is the conventions' word for a value that is not told apart.
const other = "_OTHER"

// labels are a series' attributes, in a form that can key a map. Zero ones are left out.
type labels struct {
	route, policy, name string
	origin, key         string
	kind                keel.Kind
	reason, state       string
	method, errorType   string
	status              int
}

// labelsOf returns where an event happened.
func labelsOf(e *keel.Event) labels {
	l := labels{route: e.Route, policy: e.Policy, name: e.Name, origin: e.Origin}
	switch {
	case e.Origin == "" && isOrigin(e.Key): // no call led to it, as when an operator isolates a host
		l.origin = e.Key
	case e.Key != e.Origin:
		l.key = e.Key
	}
	return l
}

func isOrigin(key string) bool {
	return strings.HasPrefix(key, "https://") || strings.HasPrefix(key, "http://")
}

// withOutcome adds what the conventions ask of an HTTP client's request.
func (l labels) withOutcome(e *keel.Event) labels {
	l.policy, l.method, l.status = "", other, e.Status
	switch e.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
		http.MethodConnect, http.MethodOptions, http.MethodTrace, "QUERY":
		l.method = e.Method
	}
	if e.Err != nil {
		l.errorType = cmp.Or(e.Reason, other)
	} else if e.Status >= http.StatusBadRequest {
		l.errorType = strconv.Itoa(e.Status)
	}
	return l
}

func (l labels) attributes() []attribute.KeyValue {
	var attrs []attribute.KeyValue
	add := func(key attribute.Key, value string) {
		if value != "" {
			attrs = append(attrs, text(key, value))
		}
	}
	add("keel.route", l.route)
	add("keel.policy", l.policy)
	add("keel.name", l.name)
	add("keel.key", l.key)
	add("keel.event", string(l.kind))
	add("keel.reason", l.reason)
	add("keel.circuit.state", l.state)
	add(semconv.HTTPRequestMethodKey, l.method)
	add(semconv.ErrorTypeKey, l.errorType)
	if l.status != 0 {
		attrs = append(attrs, semconv.HTTPResponseStatusCode(l.status))
	}

	_, hostPort, _ := strings.Cut(l.origin, "://")
	host, port, _ := net.SplitHostPort(hostPort)
	add(semconv.ServerAddressKey, cmp.Or(host, hostPort, l.origin))
	if number, err := strconv.Atoi(port); err == nil {
		attrs = append(attrs, semconv.ServerPort(number))
	}
	return attrs
}

// text returns a string attribute that OTLP can carry: one invalid byte would
// fail the export of a whole batch.
func text(key attribute.Key, value string) attribute.KeyValue {
	return key.String(strings.ToValidUTF8(value, "\uFFFD"))
}

// A roster holds the first keys that it is asked about, and never forgets one. So
// a key always gets the same answer, and a slot is freed where it was taken.
type roster[K comparable, V any] struct {
	limit   int
	mu      sync.RWMutex
	members map[K]V
}

// admit returns key's value, made by create if key is new and there is room.
func (r *roster[K, V]) admit(key K, create func(K) V) (V, bool) {
	r.mu.RLock()
	value, ok := r.members[key]
	full := len(r.members) >= r.limit
	r.mu.RUnlock()
	if ok || full {
		return value, ok
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if value, ok = r.members[key]; ok || len(r.members) >= r.limit {
		return value, ok
	}
	if r.members == nil {
		r.members = map[K]V{}
	}
	r.members[key] = create(key)
	return r.members[key], true
}

// A namer lets only so many hosts and keys appear by name. Without it, a crawler's
// hosts would use up the series, and leave none to tell reasons and statuses apart.
type namer struct{ origins, keys roster[string, string] }

func newNamer(limit int) *namer {
	return &namer{roster[string, string]{limit: limit}, roster[string, string]{limit: limit}}
}

func (n *namer) labelsFor(e *keel.Event) labels {
	l := labelsOf(e)
	l.origin, l.key = nameIn(&n.origins, l.origin), nameIn(&n.keys, l.key)
	return l
}

// longestName has room for the longest DNS name, with a scheme and a port.
const longestName = 300

func nameIn(names *roster[string, string], name string) string {
	if name == "" {
		return ""
	}
	if len(name) <= longestName {
		if kept, ok := names.admit(name, strings.Clone); ok {
			return kept
		}
	}
	return other
}

// series are one metric's sets of attributes, each built once.
type series struct {
	known    roster[labels, metric.MeasurementOption]
	overflow metric.MeasurementOption
}

func newSeries(limit int) *series {
	return &series{
		known:    roster[labels, metric.MeasurementOption]{limit: limit - 1}, // the overflow is one
		overflow: metric.WithAttributeSet(attribute.NewSet(attribute.Bool("otel.metric.overflow", true))),
	}
}

func (s *series) of(l labels) metric.MeasurementOption {
	if option, ok := s.known.admit(l, optionFor); ok {
		return option
	}
	return s.overflow
}

func optionFor(l labels) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(l.attributes()...))
}
