// Package config reads a registry's routes from a YAML or JSON file, and keeps a
// running registry in step with it.
//
//	version: 1
//	routes:
//	  "*":
//	    - standard
//	  api.example.com:
//	    - retry: {max_attempts: 3, delay: 200ms}
//	    - breaker: {consecutive_failures: 4, break_for: 3s}
//	    - timeout: {headers: 2s}
//
// A policy's keys are the fields of its Go type in snake case. docs/config.md
// describes the whole format.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/keel/keel"
)

// A File is a configuration file, and what the program adds to it.
type File struct {
	// Path names the file. It is required.
	Path string

	// Policies are made in code, for settings that are not data. The file refers
	// to one as "- use: name". Each keeps its state, in every route that uses it.
	Policies map[string]keel.Policy

	// Stores are shared with other processes. A rate_limit, breaker or cache in the
	// file refers to one as "store: name".
	Stores map[string]Store

	// Observer is put on every chain, and hears Reloaded and Refused from Watch.
	// If it is nil, Watch logs refused files to slog.Default.
	Observer keel.Observer
}

// Load reads the file. Each call makes new policies, so that Registry.Update can
// give them the state of the old. The error for a bad file joins a *Problem for
// each thing that is wrong with it.
func (f File) Load() (keel.Routes, error) {
	data, err := f.read()
	if err != nil {
		return nil, err
	}
	return f.parse(data)
}

const maxFileBytes = 1 << 20

// read returns the file's bytes, up to one more than a file may have.
func (f File) read() ([]byte, error) {
	if f.Path == "" {
		return nil, errNoPath
	}
	// Opening a pipe could block for ever.
	if info, err := os.Stat(f.Path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("config: %s is not a regular file", f.Path)
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	defer file.Close() //nolint:errcheck // it was only read
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return data, nil
}

var errNoPath = errors.New("config: File.Path is required")

// A loader turns one reading of a File into routes. It carries on past a problem,
// so as to find them all.
type loader struct {
	File
	problems
	aliases aliases
}

func (f File) parse(data []byte) (keel.Routes, error) {
	l := &loader{File: f, path: f.Path}
	var routes keel.Routes
	if root := l.document(data); root != nil {
		routes = l.topLevel(root)
	}
	if err := l.err(); err != nil {
		return nil, err
	}
	return routes, nil
}
