// Command sdk puts keel under an SDK that retries by itself, and counts the
// requests that reach a service that is down.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	service, err := httptestutil.Config{}.Start(httptestutil.Status(http.StatusServiceUnavailable).Body("down for repairs"))
	if err != nil {
		return err
	}

	// The SDK's own client goes below the chain, and keeps its redirect rules.
	own := &http.Client{}
	doer, err := keel.ForSDK().WrapDoer(own)
	if err != nil {
		return errors.Join(err, service.Close())
	}

	for _, calls := range []int{1, 100} {
		measure(ctx, "alone", sdk{service.URL, own}, calls, service)
		measure(ctx, "under ForSDK", sdk{service.URL, doer}, calls, service)
	}
	return service.Close()
}

func measure(ctx context.Context, name string, client sdk, calls int, service *httptestutil.Server) {
	before := service.Count()
	var err error
	for range calls {
		_, err = client.balance(ctx)
	}
	fmt.Printf("%-12s  calls: %3d  requests: %3d  last: %s\n", name, calls, service.Count()-before, describe(err))
}

func describe(err error) string {
	if typed, ok := errors.AsType[*apiError](err); ok {
		return "the SDK's own error, " + typed.Error()
	}
	if errors.Is(err, keel.ErrCircuitOpen) {
		return "refused, the circuit is open"
	}
	return fmt.Sprint(err)
}
