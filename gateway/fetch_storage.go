package gateway

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/tier/pipeline"
)

const (
	// A partition may have partitionStretch times the bytes that the client asked of it, which
	// saves round trips. Clients check only the size of the whole reply.
	partitionStretch = 4

	// These bound what a partition, and an entry of its aborted list, add to a reply beside
	// the batches and the topic's name.
	partitionOverhead = 128
	abortedOverhead   = 17
)

// A storagePart is a partition of a fetch that the broker has let this user read.
type storagePart struct {
	*readAhead
	part *fetchPart
}

// serveStorage adds batches from storage to a reply that has used bytes of them already.
// Unless hurried, it waits for the first. rerouted is true if some partition needs a new route.
func (f *fetch) serveStorage(ctx context.Context, used int64, hurried bool) (bytes int64, rerouted bool, err error) {
	var reads []*storagePart
	room := int64(f.req.MaxBytes) - used
	for _, topic := range f.req.Topics {
		room -= int64(len(topic.Topic) + partitionOverhead*len(topic.Partitions))
	}
	for _, p := range f.parts {
		if p.permitted() {
			read := f.g.readAheads.take(readKey{p.partition, f.committed, p.FetchOffset}, p.view)
			defer f.g.readAheads.park(read)
			reads = append(reads, &storagePart{read, p})
		}
	}
	if len(reads) == 0 {
		return 0, false, nil
	}
	// The partitions take turns to be first, so that none starves when replies are full.
	first := f.turns.rotation % len(reads)
	reads = slices.Concat(reads[first:], reads[:first])

	noWait, cancel := context.WithCancel(ctx)
	cancel()
	for _, read := range reads {
		read.fill(noWait)
	}
	if !hurried && !slices.ContainsFunc(reads, (*storagePart).answered) {
		awaitAny(ctx, reads)
	}
	if used == 0 {
		f.held.abandon() // of the broker's reply, so that this one may wait for memory
	}
	var wanted int64
	for _, read := range reads {
		if len(read.batches) > 0 {
			wanted += read.limit()
		}
	}
	out := &batchBuffer{room: min(room, wanted, f.g.replies.largestReply()), empty: used == 0}
	for _, read := range reads {
		if err := f.serve(noWait, read, out); err != nil {
			return 0, false, err
		}
		if len(read.part.reply.RecordBatches) == 0 && read.failed {
			read.part.fail()
		}
		rerouted = rerouted || read.ended
	}
	f.turns.record(reads, len(out.bytes) > 0)
	f.g.counters.storage.Add(int64(len(out.bytes)))
	return int64(len(out.bytes)), rerouted, nil
}

func (r *storagePart) limit() int64 { return partitionStretch * int64(r.part.PartitionMaxBytes) }

// answered reports whether there is nothing to wait for.
func (r *storagePart) answered() bool { return len(r.batches) > 0 || r.ended && !r.failed }

// awaitAny waits until one of the read-aheads has something to say, or ctx ends.
func awaitAny(ctx context.Context, reads []*storagePart) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	var wg sync.WaitGroup
	for _, read := range reads {
		wg.Go(func() {
			if read.fill(ctx); !read.failed {
				found()
			}
		})
	}
	wg.Wait()
}

// A batchBuffer holds the batches that storage adds to one reply.
type batchBuffer struct {
	bytes []byte
	room  int64
	empty bool // the reply has no batch, so one of any size goes in, or the client could never pass it
}

// serve moves a partition's batches that are ready into the reply. noWait is a context that
// has ended.
func (f *fetch) serve(noWait context.Context, read *storagePart, out *batchBuffer) error {
	reply, end := read.part.reply, f.readableEnd(read.part)
	from := len(out.bytes)
	var marks []pipeline.RawBatch // the aborted batches and the markers, without their data
	for len(read.batches) > 0 && read.batches[0].LastOffset < end {
		b := read.batches[0]
		size := int64(len(b.Data))
		cost := size
		if b.Aborted {
			cost += abortedOverhead
		}
		if !out.empty && (cost > out.room || int64(len(out.bytes)-from)+size > read.limit()) {
			break
		}
		if out.bytes == nil {
			buf, err := f.held.furtherBuffer(f.waiting, max(size, out.room))
			if buf == nil {
				return err
			}
			out.bytes = buf[:0]
		}
		out.bytes, out.room, out.empty = append(out.bytes, b.Data...), out.room-cost, false
		if b.Data = nil; b.Aborted || b.Control() {
			marks = append(marks, b)
		}
		read.sentOne()
		read.fill(noWait)
	}
	if reply.RecordBatches = out.bytes[from:]; f.committed {
		for _, txn := range pipeline.AbortedIn(marks) {
			reply.AbortedTransactions = append(reply.AbortedTransactions,
				kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
		}
	}
	return nil
}
