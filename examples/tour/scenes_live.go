package main

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"github.com/keel/keel"
	"github.com/keel/keel/config"
	"github.com/keel/keel/httptestutil"
)

const (
	settings = `version: 1
routes:
  api.test:
    - breaker: {consecutive_failures: 3, break_for: 6s}`

	editedSettings = `version: 1
routes:
  api.test:
    - fallback: {body: back soon}
    - breaker: {consecutive_failures: 5, break_for: 6s}`
)

func liveSettings() scene {
	return scene{
		name: "live-settings", title: "Live settings",
		lesson: "In mid-outage an operator edits the config file. The running client takes up " +
			"the new chain, and the open circuit stays open.",
		files:   []string{settings, editedSettings},
		seconds: 10, realTime: true, // Watch lets a file settle for a real second
		play: func(ctx context.Context, s *stage) {
			dir, err := os.MkdirTemp("", "keel-tour")
			if !s.check(err) {
				return
			}
			defer func() { s.check(os.RemoveAll(dir)) }()
			s.check(editInMidOutage(ctx, s, filepath.Join(dir, "keel.yaml")))
		},
	}
}

func editInMidOutage(ctx context.Context, s *stage, path string) error {
	if err := os.WriteFile(path, []byte(settings), 0o600); err != nil {
		return err
	}
	file := config.File{Path: path, Observer: s.observe}
	routes, err := file.Load()
	if err != nil {
		return err
	}
	registry, err := keel.NewRegistry(s.base, routes)
	if err != nil {
		return err
	}
	s.client = registry.Client()

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() { _ = file.Watch(ctx, registry) }) // until stop

	s.callUntil(ctx, s.Second)
	s.cue("outage")
	s.server("api").Script(httptestutil.Status(http.StatusServiceUnavailable))
	s.callUntil(ctx, 3*s.Second)

	s.cue("edit")
	if err := os.WriteFile(path, []byte(editedSettings), 0o600); err != nil {
		return err
	}
	s.callUntil(ctx, 7*s.Second)

	s.cue("it heals")
	s.server("api").Script(httptestutil.OK("hello"))
	s.callUntil(ctx, s.end())
	return nil
}
