// Command ktier reads Kafka topics, taking their tiered part straight from
// object storage. "ktier help" describes it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/ktier/ktier/internal/cli"
)

func main() {
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error from Write
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
