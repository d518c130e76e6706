package pipeline

import (
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/recordbatch"
)

// A gate lets batches through in order, and holds a transactional one until it is
// decided: known to have committed or aborted. Usually the transaction's marker comes
// soon after. Otherwise a KIP-1248 broker or the prover gives a list of aborted
// transactions.
type gate struct {
	committed bool // if not, nothing is held

	queue []gated
	first int   // of the batches still in queue
	bytes int64 // of those

	// open has, for each producer in a transaction, the outcome that its held batches
	// share. It is NoMarker until the marker is read.
	open map[int64]*recordbatch.Marker

	// filter decides the batches that start below listedUntil.
	filter      *recordbatch.AbortFilter
	listedUntil int64
	listedBy    *locate.Location
}

type gated struct {
	batch
	marker  recordbatch.Marker  // what the batch itself says
	outcome *recordbatch.Marker // of its transaction; nil if it is in none
}

func (g *gate) holding() bool { return g.first < len(g.queue) }

func (g *gate) front() *gated { return &g.queue[g.first] }

// push takes a batch, and its buffer even on error.
func (g *gate) push(b batch) error {
	entry := gated{batch: b}
	if g.committed && !b.endsSpan() {
		if err := g.track(&entry); err != nil {
			b.release()
			return b.fail(err)
		}
	}
	if g.first > len(g.queue)/2 {
		live := copy(g.queue, g.queue[g.first:])
		clear(g.queue[live:])
		g.queue, g.first = g.queue[:live], 0
	}
	g.queue, g.bytes = append(g.queue, entry), g.bytes+int64(b.Size)
	return nil
}

// track links a batch to its producer's open transaction, or ends that transaction if the
// batch is its marker.
func (g *gate) track(entry *gated) (err error) {
	switch outcome := g.open[entry.ProducerID]; {
	case entry.Control():
		if entry.marker, err = recordbatch.ParseMarker(entry.data); entry.marker != recordbatch.NoMarker && outcome != nil {
			*outcome = entry.marker
			delete(g.open, entry.ProducerID)
		}
		return err
	case entry.Transactional() && outcome == nil:
		entry.outcome = new(recordbatch.Marker)
		g.open[entry.ProducerID] = entry.outcome
	case entry.Transactional():
		entry.outcome = outcome
	}
	if g.holding() {
		// This could be a marker whose control bit is damaged. The producer's next marker
		// would then decide the held batches wrongly, before the decoder checks this CRC.
		return recordbatch.Verify(entry.data)
	}
	return nil
}

// setAborted gives the gate a list of aborted transactions, which decides every batch
// that starts below until.
func (g *gate) setAborted(aborted []recordbatch.AbortedTxn, until int64) {
	g.filter, g.listedUntil = recordbatch.NewAbortFilter(aborted), until
}

// pop returns the front batch if it is decided.
func (g *gate) pop() (b batch, aborted, ok bool) {
	if !g.holding() {
		return batch{}, false, false
	}
	entry := g.front()
	if loc := entry.at.span.loc; loc.AbortedKnown && loc != g.listedBy {
		g.setAborted(loc.Aborted, loc.Until)
		g.listedBy = loc
	}
	listed := !entry.endsSpan() && entry.BaseOffset < g.listedUntil
	if entry.outcome != nil && *entry.outcome == recordbatch.NoMarker && !listed {
		return batch{}, false, false
	}
	if listed {
		aborted = g.filter.Drop(entry.Header, entry.marker)
	}
	if entry.outcome != nil && *entry.outcome != recordbatch.NoMarker {
		aborted = *entry.outcome == recordbatch.AbortMarker // the marker wins over the list, since it has a CRC
	}
	b = entry.batch
	*entry = gated{}
	g.first, g.bytes = g.first+1, g.bytes-int64(b.Size)
	return b, aborted, true
}

// drop forgets the held batches, so that they can be pushed again.
func (g *gate) drop() {
	for _, entry := range g.queue[g.first:] {
		entry.release()
	}
	g.queue, g.first, g.bytes = nil, 0, 0
	clear(g.open)
}
