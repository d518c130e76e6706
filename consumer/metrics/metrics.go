// Package metrics publishes a consumer's [consumer.Stats] through OpenTelemetry.
//
//	ktier.records             counter  source   records that polls returned
//	ktier.bytes               counter  source   their keys, values and headers
//	ktier.skipped             counter  cause    offsets that gave no record
//	ktier.fallbacks           counter  reason   switches to fallback
//	ktier.storage.requests    counter           requests to the bucket
//	ktier.storage.retries     counter           those that repeated a failed one
//	ktier.storage.races       counter           hedged requests, sent because another was slow
//	ktier.storage.downloaded  counter           bytes received from the bucket
//	ktier.partitions          gauge    source   partitions now reading from each source
//	ktier.memory              gauge             bytes of the budget in use
//	ktier.remaining           gauge             offsets left before the end
package metrics

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ktier/ktier/consumer"
)

// Register reports the client's stats each time the provider collects, with
// attrs on every value. Unregister the result when the client is closed.
func Register(provider metric.MeterProvider, client *consumer.Client, attrs ...attribute.KeyValue) (metric.Registration, error) {
	meter := provider.Meter("github.com/ktier/ktier/consumer")
	var all []metric.Observable
	var errs []error
	counter := func(name, unit, description string) metric.Int64Observable {
		c, err := meter.Int64ObservableCounter("ktier."+name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, c), append(errs, err)
		return c
	}
	gauge := func(name, unit, description string) metric.Int64Observable {
		g, err := meter.Int64ObservableGauge("ktier."+name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	var (
		records    = counter("records", "{record}", "Records that polls returned.")
		bytes      = counter("bytes", "By", "Bytes of the keys, values and headers that polls returned.")
		skipped    = counter("skipped", "{offset}", "Offsets that gave no record.")
		fallbacks  = counter("fallbacks", "{switch}", "Times that a partition turned to the broker because storage failed.")
		requests   = counter("storage.requests", "{request}", "Requests to the bucket.")
		retries    = counter("storage.retries", "{request}", "Requests that repeated or resumed a failed one.")
		races      = counter("storage.races", "{request}", "Requests that ran beside a slow one.")
		downloaded = counter("storage.downloaded", "By", "Bytes received from the bucket.")
		partitions = gauge("partitions", "{partition}", "Partitions now reading from each source.")
		memory     = gauge("memory", "By", "Bytes of the memory budget in use.")
		remaining  = gauge("remaining", "{offset}", "Offsets left before the end of the assigned partitions.")
	)
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		observe := func(instrument metric.Int64Observable, value int64, own ...attribute.KeyValue) {
			o.ObserveInt64(instrument, value, metric.WithAttributes(append(own, attrs...)...))
		}
		s := client.Stats()
		reading := make(map[consumer.Source]int64)
		for _, p := range s.Partitions {
			reading[p.Source]++
		}
		for source, d := range map[consumer.Source]consumer.Delivered{
			consumer.FromStorage: s.Storage, consumer.FromBroker: s.Broker, consumer.FromFallback: s.Fallback,
		} {
			label := attribute.String("source", string(source))
			observe(records, d.Records, label)
			observe(bytes, d.Bytes, label)
			observe(partitions, reading[source], label)
		}
		for cause, n := range map[string]int64{
			"aborted": s.Skipped.Aborted, "control": s.Skipped.Control, "compacted": s.Skipped.Compacted,
			"by_broker": s.Skipped.ByBroker, "lost": s.Skipped.Lost, "outside_window": s.Skipped.OutsideWindow,
		} {
			observe(skipped, n, attribute.String("cause", cause))
		}
		for reason, n := range s.FallbackSwitches {
			observe(fallbacks, n, attribute.String("reason", string(reason)))
		}
		observe(requests, s.Requests)
		observe(retries, s.Retries)
		observe(races, s.Races)
		observe(downloaded, s.Downloaded)
		observe(memory, s.Memory)
		observe(remaining, s.Remaining())
		return nil
	}, all...)
}
