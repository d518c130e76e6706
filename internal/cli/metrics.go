package cli

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/consumer/metrics"
	"github.com/ktier/ktier/gateway"
	"github.com/ktier/ktier/internal/survey"
)

var (
	partitionLabels = []string{"topic", "partition"}

	positionDesc = prometheus.NewDesc("ktier_partition_position", "The next offset to be read.", partitionLabels, nil)
	endDesc      = prometheus.NewDesc("ktier_partition_end", "The offset at which the run stops, or else the log's end.", partitionLabels, nil)
)

// watchConsumer publishes a consumer's metrics until unwatch is called, which is never nil.
func (m *monitor) watchConsumer(client *consumer.Client) (unwatch func(), err error) {
	own := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(own), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return func() {}, err
	}
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))
	own.MustRegister(prometheus.CollectorFunc(func(to chan<- prometheus.Metric) { collectPartitions(client.Stats(), to) }))
	m.consumer.Store(own)
	_, err = metrics.Register(provider, client)
	return func() {
		m.consumer.Store(nil)
		_ = provider.Shutdown(context.Background()) // it has nothing to flush
	}, err
}

func collectPartitions(s consumer.Stats, to chan<- prometheus.Metric) {
	for _, p := range s.Partitions {
		if partition := strconv.Itoa(int(p.Partition)); p.Position >= 0 {
			to <- prometheus.MustNewConstMetric(positionDesc, prometheus.GaugeValue, float64(p.Position), p.Topic, partition)
			to <- prometheus.MustNewConstMetric(endDesc, prometheus.GaugeValue, float64(p.End), p.Topic, partition)
		}
	}
}

// watchScan returns the function through which a scan of the topic publishes its progress.
func (m *monitor) watchScan(topic string) survey.ScanProgress {
	left := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "ktier_partition_unscanned_bytes", Help: "Bytes of segments that verify has yet to scan."}, partitionLabels)
	m.registry.MustRegister(left)
	return func(partition int32, bytes int64) {
		left.WithLabelValues(topic, strconv.Itoa(int(partition))).Add(float64(bytes))
	}
}

func (m *monitor) watchGateway(g *gateway.Gateway) {
	m.registry.MustRegister(prometheus.CollectorFunc(func(to chan<- prometheus.Metric) { collectGateway(g.Stats(), to) }))
}

func collectGateway(s gateway.Stats, to chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc("ktier_gateway_"+name, help, nil, labels), kind, float64(value))
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	send(gauge, "connections", "Clients that are connected.", int64(s.Connections), nil)
	send(gauge, "memory_bytes", "Bytes of the memory budget in use.", s.Memory, nil)
	send(counter, "refused_total", "Connections closed for a limit or a malformed request.", s.Refused, nil)
	for source, n := range map[string]int64{"storage": s.StorageBytes, "broker": s.BrokerBytes, "fallback": s.FallbackBytes} {
		send(counter, "sent_bytes_total", "Bytes of batches sent to clients.", n, prometheus.Labels{"source": source})
	}
	for reason, n := range s.Fallbacks {
		send(counter, "fallbacks_total", "Times that a reader was handed to the brokers because storage failed.", n, prometheus.Labels{"reason": string(reason)})
	}
	send(counter, "storage_errors_total", "Failures of storage that no broker made up for.", s.StorageErrors, nil)
	send(counter, "storage_requests_total", "Requests to the bucket.", s.Requests, nil)
	send(counter, "storage_downloaded_bytes_total", "Bytes received from the bucket.", s.Downloaded, nil)
}
