package main

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/chaos"
)

// A result is how one call went.
type result struct {
	mark   mark
	took   time.Duration
	faults int // that chaos injected into it
}

// callUntil calls the scene's first host again and again, until end.
func (s *stage) callUntil(ctx context.Context, end time.Duration) (results []result) {
	s.repeatUntil(ctx, end, func() { results = append(results, s.call(ctx, s.scene.hosts[0])) })
	return results
}

// repeatUntil does something, with a pause after each time, until the scene has
// lasted as long as end.
func (s *stage) repeatUntil(ctx context.Context, end time.Duration, do func()) {
	for ctx.Err() == nil && s.now() < s.inScene(end) {
		do()
		select {
		case <-time.After(500 * s.Millisecond):
		case <-ctx.Done():
		}
	}
}

// call makes one GET, reads the answer, and records how it went.
func (s *stage) call(ctx context.Context, host string) result {
	var told story
	req, err := http.NewRequestWithContext(keel.WithObserver(ctx, told.observe), http.MethodGet, "http://"+host+domain, nil)
	if !s.check(err) {
		return result{mark: failure}
	}
	req.Header = s.header.Clone()

	end := s.begin(lane{calls, host})
	var body []byte
	resp, err := s.client.Do(req)
	if err == nil {
		body, err = io.ReadAll(resp.Body)
		resp.Body.Close()
	}

	told.Lock()
	defer told.Unlock()
	mark := markOf(req, resp, err)
	if mark == succeeded && told.standIn != blank {
		mark = told.standIn
	}
	return result{mark: mark, took: end(mark, string(body)), faults: told.faults}
}

func markOf(req *http.Request, resp *http.Response, err error) mark {
	switch {
	case !failed(req, resp, err):
		return succeeded
	case keel.IsRefusal(err):
		return refused
	case err != nil && req.Context().Err() != nil:
		return cancelled
	default:
		return failure
	}
}

// A story is what the policies say about one call.
type story struct {
	sync.Mutex
	standIn mark // what answered in the server's place; blank for nothing
	faults  int
}

func (s *story) observe(_ context.Context, e keel.Event) {
	s.Lock()
	defer s.Unlock()
	switch {
	case e.Kind == keel.FallbackServed:
		s.standIn = fellBack
	case e.Kind == cache.Hit && e.Reason == "stale_if_error":
		s.standIn = stale
	case e.Kind == cache.Hit:
		s.standIn = fromCache
	case e.Kind == chaos.Injected:
		s.faults++
	}
}
