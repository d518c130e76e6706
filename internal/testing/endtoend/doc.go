// Package endtoend tests the consumer on the recorded clusters, on real Kafka and
// through every kind of object store.
//
// The tests are not in the consumer package because they import every cloud's SDK,
// which would then be in every user's go.sum.
package endtoend
