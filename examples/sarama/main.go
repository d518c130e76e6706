// Sarama reads a tiered topic with the sarama client, through a gateway in the same
// process. It runs against an in-process Kafka and S3.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/gateway"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
)

// A dialer is the gateway in the form that sarama asks for, which has no context.
type dialer struct{ gateway *gateway.Gateway }

func (d dialer) Dial(network, addr string) (net.Conn, error) {
	return d.gateway.Dial(context.Background(), network, addr)
}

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

	// TLS to the brokers belongs in Brokers, as kgo.DialTLSConfig, and not in sarama's Net.TLS.
	g, err := gateway.New(aiven.New(store, aiven.Options{Prefix: cluster.Prefix()}), gateway.Config{
		Brokers: []kgo.Opt{kgo.SeedBrokers(cluster.Addrs()...)},
	})
	if err != nil {
		return err
	}
	defer g.Close()

	config := sarama.NewConfig()
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, dialer{g}
	config.Consumer.IsolationLevel, config.Consumer.Return.Errors = sarama.ReadCommitted, true
	consumer, err := sarama.NewConsumer(cluster.Addrs(), config)
	if err != nil {
		return err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(demo.Topic, 0, sarama.OffsetOldest)
	if err != nil {
		return err
	}
	defer partition.Close()

	var last *sarama.ConsumerMessage
	for range demo.Committed {
		select {
		case last = <-partition.Messages():
		case err := <-partition.Errors():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	remote, local := cluster.TieredBytesServed()
	fmt.Fprintf(stdout, "Read %d committed records, up to offset %d. The broker served %d tiered bytes.\n", demo.Committed, last.Offset, remote+local)
	return nil
}
