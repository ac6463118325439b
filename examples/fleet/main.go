// Fleet runs five members that share a quota and a view of an outage through Redis,
// against a local API. Each has a Redis client and policies of its own, as a
// process would.
//
//	go run ./examples/fleet                        # on an in-memory stand-in for Redis
//	go run ./examples/fleet -redis 127.0.0.1:6379  # on yours; try stopping it
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
)

func main() {
	addr := flag.String("redis", "", "the address of a Redis; empty for one in memory")
	scene := flag.Int("seconds", 3, "the length of each scene")
	flag.Parse()
	if err := run(*addr, *scene, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, seconds int, w io.Writer) error {
	if addr == "" {
		standIn, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer standIn.Close()
		addr = standIn.Addr()
	}

	var broken atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if broken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer api.Close()

	out := log.New(w, "", 0)
	members := make([]*member, 5)
	for i := range members {
		m, err := newMember(addr, log.New(w, fmt.Sprintf("    member %d: ", i+1), 0))
		if err != nil {
			return err
		}
		defer m.close()
		members[i] = m
	}

	// play has the first few members call flat out, and prints what got through each second.
	play := func(title string, callers int) {
		out.Println(title)
		ctx, cancel := context.WithCancel(context.Background())
		var calling sync.WaitGroup
		defer calling.Wait()
		defer cancel()
		for _, m := range members[:callers] {
			calling.Go(func() { m.keepCalling(ctx, api.URL) })
		}
		for range seconds {
			time.Sleep(time.Second)
			var sent []int64
			for _, m := range members {
				sent = append(sent, m.sent.Swap(0))
			}
			out.Println("  calls sent:", sent)
		}
	}

	play("Five members share 50 calls a second.", 5)
	broken.Store(true)
	play("The API fails. Two members find out, and spare the other three.", 2)
	broken.Store(false)
	play("The API is back.", 5)
	members[0].breaker.Isolate(api.URL)
	defer members[0].breaker.Reset(api.URL)
	play("An operator has isolated the API on member 1.", 5)
	return nil
}
