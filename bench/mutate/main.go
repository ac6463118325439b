// Command mutate scores the tests of the root package and internal/: it breaks the
// code in one small way at a time, and sees whether a test notices. It changes no file.
//
//	go run -C bench ./mutate
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

func main() {
	count := flag.Int("n", 200, "how many mutants to draw")
	seed := flag.Uint64("seed", 1, "for the draw")
	only := flag.String("only", "", "a regular expression that a mutant's description must match")
	flag.Parse()
	if err := run(*count, *seed, *only); err != nil {
		log.Fatal(err)
	}
}

func run(count int, seed uint64, only string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	root, err := filepath.Abs("..")
	if err != nil {
		return err
	}
	mutants, err := mutantsIn(root)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	possible := len(mutants)
	rand.New(rand.NewPCG(seed, 0)).Shuffle(possible, func(i, j int) { mutants[i], mutants[j] = mutants[j], mutants[i] })
	mutants = slices.DeleteFunc(mutants, func(m mutant) bool { return !wanted.MatchString(m.String()) })
	tried, killed := 0, 0
	for _, m := range mutants {
		if tried == count {
			break
		}
		switch caught, err := try(root, scratch, m); {
		case errors.Is(err, errInvalid):
			continue
		case err != nil:
			return err
		case caught:
			killed++
		default:
			fmt.Println("survived:", m)
		}
		tried++
	}
	fmt.Printf("%d of %d killed, drawn from %d\n", killed, tried, possible)
	return nil
}

var errInvalid = errors.New("the mutant does not compile")

// try reports whether a test fails, or hangs, with m in place.
func try(root, scratch string, m mutant) (caught bool, err error) {
	source, overlay := filepath.Join(scratch, "mutant.go"), filepath.Join(scratch, "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(root, m.file): source}})
	if err != nil {
		return false, err
	}
	if err := errors.Join(os.WriteFile(source, m.apply(), 0o600), os.WriteFile(overlay, replacements, 0o600)); err != nil {
		return false, err
	}
	passes := func(command string, args ...string) bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, "go", append([]string{command, "-overlay", overlay}, args...)...)
		cmd.Dir = root
		return cmd.Run() == nil
	}

	own := "./" + filepath.Dir(m.file)
	if !passes("build", own) {
		return false, errInvalid
	}
	// The likeliest first, since most mutants die there.
	for _, args := range [][]string{
		{"-timeout=40s", "-skip=Storm|Example|Endless|RealSockets", ".", own},
		{"-timeout=90s", "-run=Storm|Example|Endless|RealSockets", "."},
		{"-timeout=120s", "./cache", "./failover", "./reauth", "./resume", "./keelredis", "./internal/promises"},
	} {
		if !passes("test", append([]string{"-short", "-failfast", "-vet=off"}, args...)...) {
			return true, nil
		}
	}
	return false, nil
}
