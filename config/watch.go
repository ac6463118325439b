package config

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/keel/keel"
)

// The kinds of event that Watch reports. Their Policy is "config".
const (
	// Reloaded says that the registry now follows the file. Reason is "start" for
	// the file as Watch found it, and "changed" after that.
	Reloaded keel.Kind = "config_reloaded"

	// Refused says that the registry keeps its routes, and Err says why. Reason is
	// "invalid", "missing" or "unreadable".
	Refused keel.Kind = "config_refused"
)

// Reading the content sees a write in place, a rename and a swapped symlink alike,
// on any file system, and whatever they do to the modification time.
const (
	pollEvery = 250 * time.Millisecond
	settleFor = time.Second // so that a file in mid-write is not taken for whole
)

// Watch updates reg from the file, as it stands and then whenever it changes,
// once it has stayed the same for a second. A bad, empty or missing file changes
// nothing and is reported once. Watch blocks until ctx ends, and returns its error.
func (f File) Watch(ctx context.Context, reg *keel.Registry) error {
	switch {
	case f.Path == "":
		return errNoPath
	case reg == nil:
		return errors.New("config: Watch needs a Registry, and was given nil")
	}
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()

	var handled *reading
	latest, since, reason := f.poll(), time.Now(), "start"
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		switch now := f.poll(); {
		case !now.same(latest):
			latest, since, reason = now, time.Now(), "changed"
		case handled != latest && time.Since(since) >= settleFor:
			if !latest.same(handled) {
				f.apply(ctx, reg, latest, reason)
			}
			handled = latest
		}
	}
}

// A reading is what the file held at one moment, or why that is not known.
type reading struct {
	data []byte
	err  error
}

func (f File) poll() *reading {
	data, err := f.read()
	return &reading{data, err}
}

func (r *reading) same(other *reading) bool {
	return other != nil && bytes.Equal(r.data, other.data) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

func (f File) apply(ctx context.Context, reg *keel.Registry, r *reading, reason string) {
	e := keel.Event{Kind: Refused, Level: slog.LevelError, Policy: "config", Err: r.err}
	switch {
	case errors.Is(r.err, fs.ErrNotExist):
		e.Reason = "missing"
	case r.err != nil:
		e.Reason = "unreadable"
	default:
		if e.Reason, e.Err = "invalid", f.update(reg, r.data); e.Err == nil {
			e.Kind, e.Level, e.Reason = Reloaded, slog.LevelInfo, reason
		}
	}

	if f.Observer != nil {
		f.Observer(ctx, e)
	} else if e.Kind == Refused { // an edit that does nothing must not pass in silence
		keel.Log(nil)(ctx, e)
	}
}

func (f File) update(reg *keel.Registry, data []byte) error {
	routes, err := f.parse(data)
	if err != nil {
		return err
	}
	return reg.Update(routes)
}
