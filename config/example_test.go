package config_test

import (
	"context"
	"fmt"
	"log"

	"github.com/keel/keel"
	"github.com/keel/keel/config"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())

	file := config.File{Path: "testdata/keel.yaml", Observer: keel.Log(nil)}
	routes, err := file.Load()
	if err != nil {
		log.Fatal(err)
	}
	reg, err := keel.NewRegistry(nil, routes)
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = file.Watch(ctx, reg) }() // returns when ctx ends
	client := reg.Client()

	fmt.Println(routes["api.example.com"])
	client.CloseIdleConnections()
	stop()
	// Output:
	// Retry{MaxAttempts: 3, Delay: 200ms, Multiplier: 2, MaxDelay: 30s, Budget: {Ratio: 0.2, PerSecond: 10}}
	// Breaker{ConsecutiveFailures: 4, BreakFor: 3s, Probes: 1}
	// Timeout{Headers: 2s}
}
