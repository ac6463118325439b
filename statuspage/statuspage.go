// Package statuspage shows what a registry is doing: each route's effective chain,
// and each host's circuit, slots, budget and rate.
package statuspage

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"

	"github.com/keel/keel"
)

//go:embed page.html
var pageSource string

// Handler returns a read-only handler for reg, to mount at any path. It answers
// with one self-contained HTML page, or with JSON for "?format=json" or an Accept
// header that asks for it. "?q=text" keeps only the routes and hosts that hold text.
//
// It names every host that the program calls, and has no access control: mount it
// where you would mount pprof.
func Handler(reg *keel.Registry) http.Handler {
	return &handler{reg, template.Must(template.New("page").Parse(pageSource))}
}

type handler struct {
	registry *keel.Registry
	page     *template.Template
}

func (h *handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	header := w.Header()
	switch {
	case req.Method != http.MethodGet && req.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "statuspage: the page is read-only", http.StatusMethodNotAllowed)
		return
	case h.registry == nil:
		http.Error(w, "statuspage: Handler needs a Registry, and was given nil", http.StatusInternalServerError)
		return
	}

	query := strings.TrimSpace(req.URL.Query().Get("q"))
	var body bytes.Buffer
	var err error
	switch formatOf(req) {
	case "html":
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = h.page.Execute(&body, newView(h.status(query), query))
	case "json":
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(report{h.status(query)})
	default:
		http.Error(w, "statuspage: format must be html or json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, "statuspage: "+err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'")
	_, _ = body.WriteTo(w) // a client that has gone needs no answer
}

type report struct {
	Routes []keel.Status `json:"routes"`
}

func formatOf(req *http.Request) string {
	if format := req.URL.Query().Get("format"); format != "" {
		return format
	}
	if accept := req.Header.Get("Accept"); strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/html") {
		return "json"
	}
	return "html"
}

// status returns the routes whose name holds query, whole, and of the others the
// keys that hold it. No list is nil, so that JSON has no null.
func (h *handler) status(query string) []keel.Status {
	query = strings.ToLower(query)
	matches := func(name string) bool { return strings.Contains(strings.ToLower(name), query) }
	routes := []keel.Status{}
	for _, route := range h.registry.Status() {
		whole, keys := matches(route.Route), []keel.KeyStatus{}
		for _, key := range route.Keys {
			if whole || matches(key.Key) {
				keys = append(keys, key)
			}
		}
		if whole || len(keys) > 0 {
			routes = append(routes, keel.Status{Route: route.Route, Policies: append([]string{}, route.Policies...), Keys: keys})
		}
	}
	return routes
}
