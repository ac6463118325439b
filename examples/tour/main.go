// Tour shows keel's policies at work, one scene each, against servers that it
// starts on loopback.
//
//	go run ./examples/tour                       # every scene
//	go run ./examples/tour -list                 # their names
//	go run ./examples/tour -scene breaker -real  # one of them, in real time
//
// The scenes_*.go files hold the chains, and are the ones to read. The rest of
// the program plays and draws them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
)

// Exit codes.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130 // as a shell reports Ctrl-C
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	code := run(ctx, os.Args[1:], screenOf(os.Stdout), os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, out *screen, stderr io.Writer) (exitCode int) {
	flags := flag.NewFlagSet("tour", flag.ContinueOnError)
	flags.SetOutput(stderr)
	only := flags.String("scene", "", "play only the scene with this `name` or number")
	list := flags.Bool("list", false, "list the scenes")
	realTime := flags.Bool("real", false, "play in real time, not at double speed")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return exitUsage
	case flags.NArg() > 0:
		fmt.Fprintf(stderr, "tour: unexpected argument %q; pick a scene with -scene\n", flags.Arg(0))
		return exitUsage
	}

	t := tour{scenes: allScenes(), clock: clockAt(2)}
	if *list {
		fmt.Fprint(out, contents(t.scenes))
		return 0
	}
	if *only != "" {
		found, ok := find(t.scenes, *only)
		if !ok {
			fmt.Fprintf(stderr, "tour: there is no scene %q. Give one of these names or numbers:\n\n%s", *only, contents(t.scenes))
			return exitUsage
		}
		t.scenes, *realTime = []scene{found}, *realTime || found.realTime
	}
	if *realTime {
		t.clock = clockAt(1)
	}

	switch err := t.show(ctx, out); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "\ntour: stopped")
		return exitInterrupted
	default:
		fmt.Fprintln(stderr, "tour:", err)
		return exitFailed
	}
}
