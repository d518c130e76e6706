// Quickstart backfills a transactional topic from an in-process Kafka and S3.
// Part-way it breaks the bucket, to show the fallback and the return.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, stdout io.Writer) error {
	out := log.New(stdout, "", 0)
	cluster, err := demo.Start(ctx, embedded.Options{})
	if err != nil {
		return err
	}
	defer cluster.Close()

	store, err := s3.Open(ctx, embedded.S3Bucket, s3.Options{
		Endpoint: cluster.S3Endpoint(), Region: embedded.S3Region, PathStyle: true, Anonymous: true,
	})
	if err != nil {
		return err
	}
	defer store.Close()

	client, err := consumer.NewClient(aiven.New(store, aiven.Options{Prefix: cluster.Prefix()}),
		kgo.SeedBrokers(cluster.Addrs()...),
		kgo.ConsumeTopics(demo.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		consumer.Until(kgo.NewOffset().AtEnd()),
		consumer.Fallback(fallback.Limit(1<<20)), // spare the broker
		consumer.Memory(4<<20),                   // or all of this small topic would be read ahead
		consumer.OnSwitch(func(s consumer.Switch) {
			if s.To == consumer.FromFallback {
				out.Printf("offset %5d: falling back to the broker (%s)", s.Offset, s.Reason)
				return
			}
			out.Printf("offset %5d: reading from %s", s.Offset, s.To)
		}),
	)
	if err != nil {
		return err
	}
	defer client.Close()

	began, count, broken := time.Now(), 0, false
	for _, err := range client.Records(ctx) {
		if err != nil {
			return err
		}
		switch count++; {
		case count == demo.Committed/4:
			out.Print("              (breaking the bucket)")
			cluster.BreakBucket()
			broken = true
		case broken && client.Stats().Fallback.Records > 0:
			out.Print("              (repairing the bucket)")
			cluster.RepairBucket()
			broken = false
		}
	}

	stats := client.Stats()
	out.Printf("\n%-10s %8s %11s", "source", "records", "bytes")
	out.Printf("%-10s %8d %11d", consumer.FromStorage, stats.Storage.Records, stats.Storage.Bytes)
	out.Printf("%-10s %8d %11d", consumer.FromFallback, stats.Fallback.Records, stats.Fallback.Bytes)
	out.Printf("%-10s %8d %11d", consumer.FromBroker, stats.Broker.Records, stats.Broker.Bytes)
	if count != demo.Committed {
		return fmt.Errorf("read %d records of the %d that were committed", count, demo.Committed)
	}
	out.Printf("\nRead all %d committed records in %v.", count, time.Since(began).Round(time.Millisecond))
	return nil
}
