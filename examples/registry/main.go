// Registry calls three local services through policies from a file, which you can
// edit while it runs, and serves a status page.
//
//	go run ./examples/registry
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/config"
	"github.com/keel/keel/statuspage"
)

func main() {
	path := flag.String("config", "examples/registry/keel.yaml", "the file of routes")
	length := flag.Duration("for", 10*time.Minute, "how long to run")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	ctx, cancel := context.WithTimeout(ctx, *length)
	err := run(ctx, *path, log.New(os.Stdout, "", log.Ltime))
	cancel()
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string, out *log.Logger) error {
	file := config.File{Path: path, Observer: func(_ context.Context, e keel.Event) {
		switch e.Kind {
		case config.Reloaded:
			out.Println("applied", path)
		case config.Refused:
			out.Printf("kept the running settings:\n%v", e.Err)
		case keel.CircuitChanged:
			out.Println("the circuit for", e.Key, "is", e.To)
		}
	}}
	routes, err := file.Load()
	if err != nil {
		return err
	}
	base, stopServices := startServices()
	defer stopServices()
	reg, err := keel.NewRegistry(base, routes)
	if err != nil {
		return err
	}

	admin := httptest.NewServer(statuspage.Handler(reg))
	defer admin.Close()
	out.Println("status page:", admin.URL)
	out.Println("edit", path, "to change the policies; Ctrl-C stops")

	var callers sync.WaitGroup
	defer callers.Wait()
	for _, host := range []string{"catalog.test", "search.test", "payments.test"} {
		callers.Go(func() { keepCalling(ctx, reg.Client(), host, out) })
	}
	if err := file.Watch(ctx, reg); !errors.Is(err, ctx.Err()) {
		return err
	}
	return nil
}

// keepCalling starts five calls a second, and sums up their outcomes after each ten.
func keepCalling(ctx context.Context, client *http.Client, host string, out *log.Logger) {
	var calls sync.WaitGroup
	defer calls.Wait()
	var mu sync.Mutex
	outcomes, done := map[string]int{}, 0
	for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
		calls.Go(func() {
			outcome := call(ctx, client, host)
			mu.Lock()
			defer mu.Unlock()
			outcomes[outcome]++
			if done++; done%10 == 0 && ctx.Err() == nil {
				out.Printf("%-14s %s", host, fmt.Sprint(outcomes)[len("map"):])
				clear(outcomes)
			}
		})
	}
}

func call(ctx context.Context, client *http.Client, host string) (outcome string) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host, nil)
	if err != nil {
		return err.Error()
	}
	resp, err := client.Do(req)
	if refusal, ok := errors.AsType[*keel.Error](err); ok && keel.IsRefusal(err) {
		return refusal.Err.Error()
	} else if err != nil {
		return "error"
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return "error"
	}
	return resp.Status
}
