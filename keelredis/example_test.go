package keelredis_test

import (
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/keelredis"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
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
	defer rdb.Close() //nolint:errcheck // the program ends
	defer client.CloseIdleConnections()

	breaker.Isolate("https://api.example.com") // in every process
	fmt.Println(breaker.States())
	// Output: map[https://api.example.com:443:isolated]
}
