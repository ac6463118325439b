package cache_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/httptestutil"
)

func show(client *http.Client, url string) {
	resp, err := client.Get(url)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s %q\n", body, resp.Header.Get("Cache-Status"))
}

func Example() {
	server := httptest.NewServer(httptestutil.OK("hello").Header("Cache-Control", "max-age=60"))
	defer server.Close()

	client, err := keel.Standard().Outside(&cache.Policy{}).Client()
	if err != nil {
		log.Panic(err)
	}

	show(client, server.URL)
	show(client, server.URL)
	// Output:
	// hello ""
	// hello "keel; hit"
}

func ExamplePolicy_staleIfError() {
	server := httptest.NewServer(httptestutil.Sequence(httptestutil.OK("1.09"), httptestutil.Status(503)))
	defer server.Close()

	client, err := keel.NewChain(&cache.Policy{StaleIfError: time.Hour}).Client()
	if err != nil {
		log.Panic(err)
	}

	show(client, server.URL)
	show(client, server.URL)
	// Output:
	// 1.09 ""
	// 1.09 "keel; hit; detail=stale-if-error"
}

func ExamplePolicy_Invalidate() {
	server := httptest.NewServer(httptestutil.Sequence(httptestutil.OK("1.09"), httptestutil.OK("1.10")))
	defer server.Close()
	ctx, ratesURL := context.Background(), server.URL+"/rates"

	rates := &cache.Policy{
		Until: func(now time.Time) time.Time { // midnight, UTC
			return now.Truncate(24 * time.Hour).Add(24 * time.Hour)
		},
		StaleIfError: 6 * time.Hour,
	}
	client, err := keel.Standard().Outside(rates).Client()
	if err != nil {
		log.Panic(err)
	}

	show(client, ratesURL)
	if err := rates.Invalidate(ctx, ratesURL); err != nil {
		log.Print(err)
	}
	show(client, ratesURL)
	// Output:
	// 1.09 ""
	// 1.10 ""
}
