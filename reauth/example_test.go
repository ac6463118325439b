package reauth_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"time"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/reauth"
)

func Example() {
	api := httptest.NewServer(httptestutil.Sequence(httptestutil.Status(401), httptestutil.OK("hello")))
	defer api.Close()
	logins := 0
	logIn := func(ctx context.Context) (string, time.Duration, error) {
		logins++
		return fmt.Sprint("token-", logins), time.Hour, ctx.Err()
	}

	client, err := keel.Standard().Outside(&reauth.Policy{
		Origins: []string{api.URL},
		Token: func(ctx context.Context) (string, time.Time, error) {
			token, life, err := logIn(ctx)
			return token, time.Now().Add(life), err
		},
	}).Client()
	if err != nil {
		log.Panic(err)
	}

	resp, err := client.Get(api.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "with", resp.Request.Header.Get("Authorization"))
	// Output: 200 OK with Bearer token-2
}
