package httptestutil

import (
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const maxRecordedBody = 1 << 20

// Request is the record of one request that reached a [Server].
type Request struct {
	Method string
	URL    *url.URL // as sent: the path and the query
	Host   string
	Header http.Header
	Proto  string    // "HTTP/1.1" or "HTTP/2.0"
	Time   time.Time // when the headers arrived
	Conn   int       // which connection carried it, from 1

	// Body is the first MiB of the body, and BodySize the length of all that has
	// been read so far. This package's steps read a body to its end before they
	// answer. A handler of your own gets the body as it streams in; what it leaves
	// unread is recorded only if the request declared a length of at most 1 MiB.
	Body     string
	BodySize int64

	body []byte
}

// Requests returns what has arrived so far, in order of arrival.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := make([]Request, len(s.requests))
	for i, r := range s.requests {
		requests[i] = *r
		requests[i].Body, requests[i].body = string(r.body), nil
	}
	return requests
}

// Count returns how many requests have arrived.
func (s *Server) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.requests)
}

// Connections returns how many connections the server has accepted.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.accepted
}

// record notes r's arrival and returns a copy whose body is noted as it is read.
// The caller holds s.mu.
func (s *Server) record(r *http.Request) *http.Request {
	conn, _ := r.Context().Value(connNumberKey{}).(int)
	entry := &Request{
		Method: r.Method, URL: r.URL.Clone(), Host: r.Host, Header: r.Header.Clone(),
		Proto: r.Proto, Time: time.Now(), Conn: conn,
	}
	s.requests = append(s.requests, entry)
	if r.Body == http.NoBody {
		return r
	}
	tapped := *r
	tapped.Body = &recordedBody{ReadCloser: r.Body, mu: &s.mu, entry: entry}
	return &tapped
}

type recordedBody struct {
	io.ReadCloser
	mu    *sync.Mutex
	entry *Request
}

func (b *recordedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.entry.body = append(b.entry.body, p[:min(n, maxRecordedBody-len(b.entry.body))]...)
	b.entry.BodySize += int64(n)
	return n, err
}
