// Package dropin tests that a consumer.Client behaves as a kgo.Client does, and that
// franz-go still does what the consumer relies on.
//
// The tests are not in the consumer package because they import franz-go's plugins for
// Prometheus and OpenTelemetry, which would then be in every user's go.sum.
package dropin
