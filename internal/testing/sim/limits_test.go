package sim

import (
	"time"

	"github.com/ktier/ktier/consumer"
)

const (
	// unprovenRate is the limit on fallback, in bytes a second, until storage has worked.
	unprovenRate = 20 << 20

	// rateBurst is how far fallback may run ahead of its rate: a quarter of a second's
	// credit, and a few fetches.
	rateBurst = unprovenRate/4 + 512<<10

	// mostHeld is the budget, one inflated batch from storage, and two rounds from the
	// brokers for each of untiered data and fallback.
	mostHeld = leastBudget + (1+2*2)*largestPayload
)

// checkBudget goes by the records that wait for a poll as well as by the client's
// own count, which would miss what was never charged.
func (w *world) checkBudget(c *client) {
	if w.Size == repetitive {
		time.Sleep(150 * time.Millisecond) // so that the client reads ahead as far as it will
	}
	var chunk int64 // of the layout, which is opened whole even if it is larger than the budget
	if w.ChunkSize > leastBudget {
		chunk = int64(w.ChunkSize)
	}
	if counted, waiting := c.Stats().Memory, c.BufferedFetchBytes(); max(counted-chunk, waiting) > mostHeld {
		w.failf("with a budget of %d bytes, %d are in use and %d wait for a poll", leastBudget, counted, waiting)
	}
}

// checkFallbackRate needs a log that is not compressed, so that a record's payload
// is no more than what was fetched for it.
func (w *world) checkFallbackRate(c *client, stats consumer.Stats) {
	age := time.Since(c.born)
	if w.LockedOut && float64(stats.Fallback.Bytes) > rateBurst+unprovenRate*age.Seconds() {
		w.failf("storage has never worked, but the brokers served %d bytes in %v", stats.Fallback.Bytes, age)
	}
}
