// Prometheus serves a consumer's metrics while it reads slowly from an in-process
// cluster whose bucket refuses it, so that there is a fallback to see.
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
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/twmb/franz-go/pkg/kgo"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/consumer/metrics"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/demo"
	"github.com/ktier/ktier/internal/embedded"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9464", "where to serve /metrics")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving http://%s/metrics until Ctrl-C", listener.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, listener); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listener net.Listener) error {
	cluster, err := demo.Start(ctx, embedded.Options{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	cluster.DenyBucket()

	client, err := consumer.NewClient(cluster.Reader(),
		kgo.SeedBrokers(cluster.Addrs()...),
		kgo.ConsumeTopics(demo.Topic),
		consumer.Fallback(fallback.Limit(100<<10)),
	)
	if err != nil {
		return err
	}
	defer client.Close()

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
