package pipeline

import (
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/recordbatch"
)

// A gate lets batches through in order, each transactional one only once it is
// known to have committed or aborted. Most learn that from a marker that comes
// soon after; the rest from a list, which a KIP-1248 broker or a prover gives.
type gate struct {
	committed bool // if not, nothing is held

	queue []gated
	first int   // of the batches still in queue
	bytes int64 // of those

	// open has, for each producer in a transaction, where its marker will go.
	open map[int64]*recordbatch.Marker

	// filter decides the batches that start below listedUntil.
	filter      *recordbatch.AbortFilter
	listedUntil int64
	listedBy    *locate.Location
}

type gated struct {
	batch
	marker recordbatch.Marker  // what the batch itself says
	fate   *recordbatch.Marker // of its transaction; nil if it is in none
}

func (g *gate) holding() bool { return g.first < len(g.queue) }

func (g *gate) front() *gated { return &g.queue[g.first] }

// push takes a batch, and its buffer even on error.
func (g *gate) push(b batch) error {
	entry := gated{batch: b}
	if g.committed && !b.endsSpan() {
		if err := g.follow(&entry); err != nil {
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

func (g *gate) follow(entry *gated) (err error) {
	switch fate := g.open[entry.ProducerID]; {
	case entry.Control():
		if entry.marker, err = recordbatch.ParseMarker(entry.data); entry.marker != recordbatch.NoMarker && fate != nil {
			*fate = entry.marker
			delete(g.open, entry.ProducerID)
		}
		return err
	case entry.Transactional() && fate == nil:
		entry.fate = new(recordbatch.Marker)
		g.open[entry.ProducerID] = entry.fate
	case entry.Transactional():
		entry.fate = fate
	}
	if g.holding() {
		// Were this a damaged marker, its producer's next one would decide the
		// held batches, and they would be delivered before the damage is found.
		return recordbatch.Verify(entry.data)
	}
	return nil
}

// list decides the batches from the front on that start below until.
func (g *gate) list(aborted []recordbatch.AbortedTxn, until int64) {
	g.filter, g.listedUntil = recordbatch.NewAbortFilter(aborted), until
}

// pop returns the front batch if it is decided.
func (g *gate) pop() (b batch, aborted, ok bool) {
	if !g.holding() {
		return batch{}, false, false
	}
	entry := g.front()
	if loc := entry.at.span.loc; loc.AbortedKnown && loc != g.listedBy {
		g.list(loc.Aborted, loc.Until)
		g.listedBy = loc
	}
	listed := !entry.endsSpan() && entry.BaseOffset < g.listedUntil
	if entry.fate != nil && *entry.fate == recordbatch.NoMarker && !listed {
		return batch{}, false, false
	}
	if listed {
		aborted = g.filter.Drop(entry.Header, entry.marker)
	}
	if entry.fate != nil && *entry.fate != recordbatch.NoMarker {
		aborted = *entry.fate == recordbatch.AbortMarker // a marker has a CRC; a list has none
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
