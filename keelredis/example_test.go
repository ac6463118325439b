package keelredis_test

import (
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/config"
	"github.com/keel/keel/keelredis"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	addr := server.Addr()

	rdb := redis.NewClient(&redis.Options{Addr: addr})
	store := keelredis.New(rdb, keelredis.WithPrefix("shop"))
	breaker := &keel.Breaker{Name: "payments", Store: store}
	client, err := keel.NewChain(
		&cache.Policy{Store: store},
		&keel.Retry{},
		&keel.RateLimit{Name: "payments", PerSecond: 100, FollowServer: true, Store: store},
		breaker,
		&keel.Timeout{Headers: 10 * time.Second},
	).Client()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	defer rdb.Close() //nolint:errcheck // the program ends
	defer client.CloseIdleConnections()

	breaker.Isolate("https://api.example.com") // in every process
	fmt.Println(breaker.States())
	// Output: map[https://api.example.com:443:isolated]
}

func Example_configFile() {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"}) // loading does not connect

	file := config.File{Path: "testdata/keel.yaml", Stores: map[string]config.Store{"redis": keelredis.New(rdb)}}
	routes, err := file.Load()
	if err != nil {
		log.Fatal(err)
	}
	defer rdb.Close() //nolint:errcheck // the program ends
	fmt.Println(routes["api.example.com"])
	// Output:
	// RateLimit{Name: "payments", PerSecond: 100, Burst: 100, MaxWait: 30s, Store: keelredis("keel"), LocalPerSecond: 2}
	// Breaker{Name: "payments", ConsecutiveFailures: 5, BreakFor: 1s, Probes: 1, Store: keelredis("keel")}
}
