// Kafkago reads a tiered topic with the kafka-go client, through a gateway in the same
// process. It runs against an in-process Kafka and S3.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/gateway"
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

	// TLS to the brokers belongs in Brokers, as kgo.DialTLSConfig, and not in kafka-go's Dialer.TLS.
	g, err := gateway.New(aiven.New(store, aiven.Options{Prefix: cluster.Prefix()}), gateway.Config{
		Brokers: []kgo.Opt{kgo.SeedBrokers(cluster.Addrs()...)},
	})
	if err != nil {
		return err
	}
	defer g.Close()

	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: cluster.Addrs(), Topic: demo.Topic, MaxWait: time.Second,
		Dialer: &kafka.Dialer{DialFunc: g.Dial, Timeout: 10 * time.Second},
	})
	defer reader.Close()

	// As from a broker, kafka-go returns aborted records and transaction markers too.
	for count := 1; ; count++ {
		message, err := reader.ReadMessage(ctx)
		if err != nil {
			return err
		}
		if message.Offset+1 == message.HighWaterMark {
			remote, local := cluster.TieredBytesServed()
			fmt.Fprintf(stdout, "Read %d messages, up to offset %d. The broker served %d tiered bytes.\n", count, message.Offset, remote+local)
			return nil
		}
	}
}
