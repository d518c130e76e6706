// Package logformat parses, checks and decodes Kafka's record batches. Package
// recordbatch is its public face. This one adds what a reader needs to keep to a memory
// budget: slabs that report their size and stop at a limit.
package logformat
