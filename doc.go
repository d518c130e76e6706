// Package ktier is the root of a Kafka consumer that reads tiered (KIP-405)
// segments straight from object storage, and the rest of a topic from the
// broker. It holds no code: start with [github.com/ktier/ktier/consumer].
package ktier
