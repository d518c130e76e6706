package gateway

import (
	"slices"
	"time"
)

// storageTurnEvery is how often the tail waits for storage that has nothing ready.
const storageTurnEvery = time.Second

// turns shares a session's replies between partitions. The broker's records go first, and can
// fill a reply or hurry it. So when storage has been left out, it gets a reply to itself.
type turns struct {
	rotation int // which partition storage serves first

	crowdedOut bool      // storage had batches ready, and none went into the reply
	passedOver bool      // it had none ready, although it works
	hadTurn    bool      // the last reply was storage's alone
	servedAt   time.Time // when storage last gave batches, or had a turn
}

// record notes how storage fared in a reply.
func (t *turns) record(reads []*storagePart, served bool) {
	t.crowdedOut = !served && slices.ContainsFunc(reads, func(r *storagePart) bool { return len(r.batches) > 0 })
	t.passedOver = !served && slices.ContainsFunc(reads, func(r *storagePart) bool { return !r.failed && !r.ended })
	if served {
		t.rotation, t.servedAt = t.rotation+1, time.Now()
	}
}

// takeStorageTurn reports whether the next reply is storage's alone. It is never so twice in a row.
func (t *turns) takeStorageTurn() bool {
	t.hadTurn = !t.hadTurn && (t.crowdedOut || t.passedOver && time.Since(t.servedAt) >= storageTurnEvery)
	if t.hadTurn {
		t.servedAt = time.Now()
	}
	return t.hadTurn
}
