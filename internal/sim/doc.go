// Package sim is a seeded model test of the consumer. It holds only tests.
//
// Each seed makes a history of producers, uploads, elections and retention in an
// embedded cluster, and reads it with a real consumer.Client under a fake clock,
// while storage and the brokers fail. Every poll is held against a model of the
// log that shares no code with the reader.
//
//	go test ./internal/sim                              # a few hundred seeds
//	CI=true go test ./internal/sim                      # a minute of them
//	go test ./internal/sim -v -seeds 100000 -timeout 0  # a long run
//	go test ./internal/sim -seed 42 -seeds 1 -count 20  # one seed again
//	go test ./internal/sim -v -run Planted -planted     # does it catch planted bugs?
//
// A seed fixes the scenario and the draws that make its history. The order of
// goroutines and the client's own jitter still vary, so a failure may take
// several runs to come back.
//
// # What is checked
//
//   - Each record equals the model's, and none is lost, repeated or aborted.
//   - Storage gives a record of a dead branch, or from below the log start, for
//     at most three check periods. A dead branch is followed by ErrDataLoss.
//   - A bounded client names what retention took, in a LostError.
//   - The client finishes once the faults stop, and reports none without them.
//   - With healthy storage and a fixed tier, no broker serves a tiered byte.
//   - Stats account for every offset, and the budget returns to zero.
//   - Close leaves no goroutine.
//
// # What is not injected
//
// No reader could detect this damage:
//
//   - A flip in a transaction index, a leader epoch index or a manifest, which
//     have no checksum.
//   - A flipped base offset that stays inside the compaction gaps around its batch.
//     In a layout with no manifest, the gap after the newest segment has no end.
//   - In a sidecar's bucket, a flipped leader epoch or a dead branch.
//   - With no broker or a sidecar, an object that is missing at start-up.
//
// Nor are cooperative rebalances, or batches older than magic 2.
package sim
