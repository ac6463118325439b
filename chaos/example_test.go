package chaos_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/chaos"
	"github.com/keel/keel/httptestutil"
)

func Example() {
	server := httptest.NewServer(httptestutil.OK("hello"))
	defer server.Close()

	var events httptestutil.Recorder
	client, err := keel.Standard().Inside(&chaos.Policy{
		Rate:  0.2,
		Fault: chaos.OneOf(chaos.Status(503), chaos.Reset(), chaos.Latency(20*time.Millisecond)),
		Seed:  1,
	}).Observe(events.Observe).Client()
	if err != nil {
		log.Panic(err)
	}

	succeeded := 0
	for range 10 {
		if resp, err := client.Get(server.URL); err == nil {
			if resp.StatusCode == http.StatusOK {
				succeeded++
			}
			resp.Body.Close()
		}
	}
	fmt.Println("injected:", events.Reasons(chaos.Injected))
	fmt.Println(succeeded, "of 10 calls succeeded")
	// Output:
	// injected: [latency reset latency]
	// 10 of 10 calls succeeded
}

func ExampleSwitch() {
	server := httptest.NewServer(httptestutil.OK("hello"))
	defer server.Close()

	var drill chaos.Switch
	client, err := keel.NewChain(&chaos.Policy{Rate: 1, Enabled: drill.Enabled}).Client()
	if err != nil {
		log.Panic(err)
	}

	for _, turn := range []func(){drill.On, drill.Off} {
		turn()
		resp, err := client.Get(server.URL)
		if err != nil {
			log.Panic(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// 503 Service Unavailable
	// 200 OK
}
