package failover_test

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/failover"
	"github.com/keel/keel/httptestutil"
)

func Example() {
	primary := httptest.NewServer(httptestutil.Status(503))
	defer primary.Close()
	standby := httptest.NewServer(httptestutil.OK("from the standby"))
	defer standby.Close()

	client, err := keel.NewChain(
		&keel.Retry{},
		&failover.Policy{Endpoints: []string{primary.URL + "/v1", standby.URL + "/v1"}},
		&keel.Breaker{},
		&keel.Timeout{Headers: 2 * time.Second},
	).Client()
	if err != nil {
		log.Panic(err)
	}
	resp, err := client.Get(primary.URL + "/v1/orders")
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()

	body, err := io.ReadAll(resp.Body)
	fmt.Println(string(body), err)
	// Output: from the standby <nil>
}
