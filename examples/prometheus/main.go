// Prometheus reads a topic that Aiven's plugin tiers to S3, and serves the
// consumer's metrics.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/twmb/franz-go/pkg/kgo"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/consumer/metrics"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9464", "where to serve /metrics")
	brokers := flag.String("brokers", "localhost:9092", "seed brokers, with commas between them")
	bucket := flag.String("bucket", "kafka-tier", "the S3 bucket")
	prefix := flag.String("prefix", "tiered/", "the plugin's key.prefix")
	topic := flag.String("topic", "orders", "the topic")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving http://%s/metrics until Ctrl-C", listener.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store, err := s3.Open(ctx, *bucket, s3.Options{})
	if err != nil {
		log.Fatal(err)
	}
	client, err := consumer.NewClient(aiven.New(store, aiven.Options{Prefix: *prefix}),
		kgo.SeedBrokers(strings.Split(*brokers, ",")...), kgo.ConsumeTopics(*topic))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := run(ctx, client, listener); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, client *consumer.Client, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return err
	}
	if _, err := metrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), client); err != nil {
		return err
	}
	server := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends with the Close below
	defer server.Close()

	for _, err := range client.Records(ctx) {
		if err != nil && !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return nil
}
