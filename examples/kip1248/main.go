// Kip1248 reads from a broker that answers fetches with segment locations. No
// released Kafka does, so it uses the in-process one: see docs/kip-1248.md.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	// The cluster has no __remote_log_metadata for a client to read.
	cluster, err := demo.Start(ctx, embedded.Options{KIP1248: embedded.KIP1248On, Metadata: embedded.MetadataAbsent})
	if err != nil {
		return err
	}
	defer cluster.Close()

	// No option turns KIP-1248 on: the client uses it wherever a leader offers it.
	client, err := consumer.NewClient(cluster.Reader(),
		kgo.SeedBrokers(cluster.Addrs()...),
		kgo.ConsumeTopics(demo.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		consumer.Until(kgo.NewOffset().AtEnd()),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for _, err := range client.Records(ctx) {
		if err != nil {
			return err
		}
	}

	stats, broker := client.Stats(), cluster.Stats()
	_, err = fmt.Fprintf(out, `The broker gave %d locations and served %d tiered bytes.
The %s locator found the last segment, %s.
%d records came from storage, where %d aborted ones were dropped, and %d from the broker.
`,
		broker.Locations, broker.RemoteBytes+broker.LocalTieredBytes,
		stats.Partitions[0].Locator, stats.Partitions[0].Segment,
		stats.Storage.Records, stats.Skipped.Aborted, stats.Broker.Records)
	return err
}
