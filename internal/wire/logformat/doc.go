// Package logformat parses, checks and decodes Kafka's record batches. Package
// recordbatch is the public API over it. This package adds what a reader needs to keep to
// a memory budget: a [Slab], which holds decoded records, can report its size and stop at
// a limit.
package logformat
