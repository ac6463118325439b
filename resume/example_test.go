package resume_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

func Example() {
	// This server drops the connection after every 10 bytes.
	server := httptest.NewServer(httptestutil.CutBody(10, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, req, "", time.Time{}, strings.NewReader("this arrives in four parts, unseen"))
	})))
	defer server.Close()

	client, err := keel.Standard().Outside(&resume.Policy{}).Client()
	if err != nil {
		log.Panic(err)
	}
	resp, err := client.Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()

	text, err := io.ReadAll(resp.Body)
	fmt.Println(string(text), err)
	// Output: this arrives in four parts, unseen <nil>
}
