package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ktier/ktier/gateway"
)

// serveMetrics serves /healthz and /metrics on addr until stop is called.
func serveMetrics(addr string, g *gateway.Gateway) (bound net.Addr, stop func(), err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(to chan<- prometheus.Metric) { collectStats(g.Stats(), to) }))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), brokerTimeout)
		defer cancel()
		if err := g.Health(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	return listener.Addr(), func() { server.Close() }, nil
}

func collectStats(s gateway.Stats, to chan<- prometheus.Metric) {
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
