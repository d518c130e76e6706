// Kip1248 reads a stock cluster through a gateway, which answers its fetches with segment
// locations and signs URLs for them. The consumer has no credentials for the bucket, and
// needs no right to list it or to read __remote_log_metadata. See docs/kip-1248.md.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/gateway"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
	"github.com/ktier/ktier/remotereader/signedurl"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// run starts the cluster and the gateway, as "ktier serve --sign-urls" would beside a real one.
func run(ctx context.Context, out io.Writer) error {
	cluster, err := demo.Start(ctx, embedded.Options{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	bucket, err := s3.Open(ctx, embedded.S3Bucket, s3.Options{
		Region: embedded.S3Region, Endpoint: cluster.S3Endpoint(), PathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider("demo", "demo", ""),
	})
	if err != nil {
		return err
	}
	defer bucket.Close()
	g, err := gateway.New(aiven.New(bucket, aiven.Options{Prefix: cluster.Prefix()}), gateway.Config{
		Brokers: []kgo.Opt{kgo.SeedBrokers(cluster.Addrs()...)},
		SignURL: bucket.SignURL,
	})
	if err != nil {
		return err
	}
	defer g.Close()
	addr, err := g.Listen(ctx, gateway.Listener{Addr: "127.0.0.1:0"})
	if err != nil {
		return err
	}

	stats, err := consume(ctx, addr)
	if err != nil {
		return err
	}
	served := g.Stats()
	_, err = fmt.Fprintf(out, `The broker served %d tiered bytes, and the gateway %d.
The %s locator found the last segment, %s.
%d records came from storage, where %d aborted ones were dropped, and %d from the broker.
`,
		cluster.Stats().RemoteBytes, served.StorageBytes+served.FallbackBytes,
		stats.Partitions[0].Locator, stats.Partitions[0].Segment,
		stats.Storage.Records, stats.Skipped.Aborted, stats.Broker.Records)
	return err
}

// consume knows only the gateway's address.
func consume(ctx context.Context, addr string) (consumer.Stats, error) {
	signer, err := kgo.NewClient(kgo.SeedBrokers(addr))
	if err != nil {
		return consumer.Stats{}, err
	}
	defer signer.Close()
	store := signedurl.New(signedurl.Gateway(signer), signedurl.Options{})
	defer store.Close()

	// No option turns KIP-1248 on: the client uses it wherever a leader offers it.
	client, err := consumer.NewClient(aiven.New(store, aiven.Options{}),
		kgo.SeedBrokers(addr),
		kgo.ConsumeTopics(demo.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		consumer.Until(kgo.NewOffset().AtEnd()),
	)
	if err != nil {
		return consumer.Stats{}, err
	}
	defer client.Close()
	for _, err := range client.Records(ctx) {
		if err != nil {
			return consumer.Stats{}, err
		}
	}
	return client.Stats(), nil
}
