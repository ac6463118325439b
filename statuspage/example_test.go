package statuspage_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/keel/keel"
	"github.com/keel/keel/statuspage"
)

func ExampleHandler() {
	breaker := &keel.Breaker{ConsecutiveFailures: 4}
	reg, err := keel.NewRegistry(nil, keel.Routes{"*": keel.NewChain(breaker)})
	if err != nil {
		log.Fatal(err)
	}
	breaker.Isolate("https://api.example.com")

	admin := http.NewServeMux()
	admin.Handle("/debug/keel", statuspage.Handler(reg))

	answer := httptest.NewRecorder()
	admin.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/keel?format=json", nil))
	fmt.Print(answer.Body)
	// Output:
	// {"routes":[{"route":"*","policies":["Breaker{ConsecutiveFailures: 4, BreakFor: 1s, Probes: 1}"],"keys":[{"policy":"breaker","key":"https://api.example.com:443","circuit":{"state":"isolated"}}]}]}
}
