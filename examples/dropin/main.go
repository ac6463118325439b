// Dropin makes the same call with http.DefaultClient and with keel.NewClient, to
// a server on loopback that fails twice before it answers.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
)

func main() {
	if err := try("http.DefaultClient", http.DefaultClient); err != nil {
		log.Fatal(err)
	}
	// Also an *http.Client, so nothing else changes.
	if err := try("keel.NewClient()", keel.NewClient()); err != nil {
		log.Fatal(err)
	}
}

func try(name string, client *http.Client) error {
	busy := httptestutil.Status(http.StatusServiceUnavailable).Body("busy")
	server, err := httptestutil.Config{}.Start(busy, busy, httptestutil.OK("hello"))
	if err != nil {
		return err
	}
	defer func() { _ = server.Close() }()

	resp, err := client.Get(server.URL)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	fmt.Printf("%-18s  attempts: %d  %s %q\n", name, server.Count(), resp.Status, body)
	return nil
}
