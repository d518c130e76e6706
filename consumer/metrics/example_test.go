package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/consumer/metrics"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
)

func ExampleRegister() {
	ctx := context.Background()
	cluster, err := demo.Start(ctx, embedded.Options{}) // in place of a real cluster and bucket
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	client, err := consumer.NewClient(cluster.Reader(), kgo.SeedBrokers(cluster.Addrs()...), kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	reader := metric.NewManualReader() // in place of an exporter
	registration, err := metrics.Register(metric.NewMeterProvider(metric.WithReader(reader)), client, attribute.String("job", "backfill"))
	if err != nil {
		log.Fatal(err)
	}
	client.PollRecords(ctx, 1)

	var collected metricdata.ResourceMetrics
	if err := errors.Join(reader.Collect(ctx, &collected), registration.Unregister()); err != nil {
		log.Fatal(err)
	}
	records := collected.ScopeMetrics[0].Metrics[0]
	for _, point := range records.Data.(metricdata.Sum[int64]).DataPoints {
		if point.Value > 0 {
			fmt.Println(records.Name, point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value)
		}
	}
	// Output: ktier.records job=backfill,source=storage 1
}
