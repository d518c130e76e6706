package consumer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/pipeline"
)

// An entry is one item of a partition's queue: a run of records, a run of offsets that
// have no records, or an error. Once a poll has taken it, the position is next.
type entry struct {
	records []*kgo.Record // those not yet polled
	bytes   int64         // their payload
	skipped Skipped
	err     error
	next    kgo.EpochOffset

	source Source
	chunk  *pipeline.Chunk // set if the records came from storage
	loan   *loan           // of that chunk
	broker *brokerSource   // set if they came from a broker
	size   int64           // the bytes that it counts against the Memory budget

	highWatermark, lastStable, logStart int64
}

// enqueue appends e, unless the feed of ctx has been replaced. The caller holds
// c.mu, and has fired the buffered hooks.
func (p *partition) enqueue(ctx context.Context, e *entry) {
	c := p.c
	if p.account(e); ctx.Err() != nil {
		p.discard(e)
		return
	}
	p.queue, p.tail = append(p.queue, e), e.next
	p.popEmpty()
	if len(p.queue) > 0 && !p.inReady {
		// An error goes first, so that a poll with a limit does not leave it behind. Checkpoint
		// is unknown until a poll has returned the loss at each partition's start.
		place := len(c.ready)
		if e.err != nil {
			place = 0
		}
		c.ready, p.inReady = slices.Insert(c.ready, place, p), true
	}
	if len(p.queue) > 0 || p.finished() {
		c.wake()
	}
}

// account adds an entry to the buffered totals, and charges the memory budget if it came
// from a broker. The pipeline has already charged for a chunk from storage.
func (p *partition) account(e *entry) {
	c := p.c
	c.totals.bufferedRecords += int64(len(e.records))
	c.totals.bufferedBytes += e.bytes
	if e.broker != nil {
		e.broker.queued[p]++
		c.tier.Charge(e.size)
	}
}

// storageNode stands for the bucket in kgo.HookFetchBatchRead.
var storageNode = kgo.BrokerMetadata{NodeID: -1, Host: "storage"}

// enqueueChunk queues records from storage.
func (p *partition) enqueueChunk(ctx context.Context, chunk *pipeline.Chunk) {
	c := p.c
	p.switchTo(ctx, FromStorage, nil)
	for _, h := range c.opts.Hooks.BatchRead {
		for _, metrics := range chunk.Metrics {
			h.OnFetchBatchRead(storageNode, p.key.Topic, p.key.Partition, metrics)
		}
	}
	e := &entry{
		records: chunk.Records, bytes: chunk.Bytes, next: kgo.EpochOffset{Epoch: chunk.Epoch, Offset: chunk.Next},
		skipped: Skipped{Aborted: chunk.Skipped.Aborted, Control: chunk.Skipped.Control, Compacted: chunk.Skipped.Compacted},
		source:  FromStorage, chunk: chunk, loan: newLoan(chunk.Recycle), size: chunk.Size(),
	}
	c.keepStamped(e)
	c.opts.Hooks.FireBuffered(e.records)

	c.mu.Lock()
	defer c.unlock()
	if ctx.Err() == nil && chunk.From != p.tail.Offset {
		c.addPendingErr(p.key.Topic, p.key.Partition, fmt.Errorf("ktier bug: storage gave offset %d where %d was next", chunk.From, p.tail.Offset))
		p.restart()
	}
	if ctx.Err() == nil {
		p.begun, p.location = true, chunk.Location
	}
	p.enqueue(ctx, e)
}

// report gives the caller an error after the records that are queued. It is for
// a failure that the feed will retry, and so report again: while another error
// is waiting for a poll, this one is dropped.
func (p *partition) report(ctx context.Context, err error) {
	p.c.mu.Lock()
	defer p.c.unlock()
	if n := len(p.queue); n == 0 || p.queue[n-1].err == nil || p.queue[n-1].skipped.Lost > 0 {
		p.enqueue(ctx, &entry{err: err, next: p.tail})
	}
}

// reportFinal gives the caller the error that ends the feed. It is never dropped.
func (p *partition) reportFinal(ctx context.Context, err error) {
	p.c.mu.Lock()
	defer p.c.unlock()
	p.enqueue(ctx, &entry{err: err, next: p.tail})
}

// addPendingErr has the next poll return an error, without waiting behind a partition's
// queued records. It drops a duplicate of one that is waiting. The caller holds c.mu.
func (c *Client) addPendingErr(topic string, partition int32, err error) {
	if slices.ContainsFunc(c.pendingErrs, func(f kgo.Fetch) bool {
		waiting := f.Topics[0].Partitions[0]
		return f.Topics[0].Topic == topic && waiting.Partition == partition && waiting.Err.Error() == err.Error()
	}) {
		return
	}
	c.pendingErrs = append(c.pendingErrs, errFetch(topic, partition, err))
	c.wake()
}

func errFetch(topic string, partition int32, err error) kgo.Fetch {
	return kgo.Fetch{Topics: []kgo.FetchTopic{{Topic: topic, Partitions: []kgo.FetchPartition{{Partition: partition, Err: err}}}}}
}

// deliverable reports whether the queue has an entry that may be returned now: the
// partition is not paused, and records from storage are covered by the lease.
func (p *partition) deliverable(now time.Time) bool {
	if len(p.queue) == 0 || p.c.paused.has(p.key) {
		return false
	}
	return p.queue[0].loan == nil || p.leased(now)
}

// take removes up to limit records, and about room bytes, from the front of the
// queue. An error is taken only on its own.
func (p *partition) take(limit int, room *int64, loans *[]*loan) kgo.FetchPartition {
	c := p.c
	out := kgo.FetchPartition{Partition: p.key.Partition}
	if v := p.view; v != nil {
		out.HighWatermark, out.LastStableOffset, out.LogStartOffset = v.HighWatermark, v.LastStable, v.LogStart
	}
	if e := p.queue[0]; e.err != nil {
		out.Err = e.err
		p.pop()
		p.popEmpty()
		return out
	}
	runs := make([][]*kgo.Record, 0, 8)
	for len(p.queue) > 0 && p.queue[0].err == nil && limit > 0 && *room > 0 {
		e := p.queue[0]
		n := min(len(e.records), limit)
		records, bytes := e.records[:n:n], e.bytes
		if n < len(e.records) {
			bytes = pipeline.Payload(records)
		}
		runs, limit = append(runs, records), limit-n
		if e.broker != nil {
			out.HighWatermark, out.LastStableOffset, out.LogStartOffset = e.highWatermark, e.lastStable, e.logStart
		}
		if e.loan != nil && c.cfg.reuse {
			*loans = append(*loans, e.loan.retain())
		}
		c.totals.deliver(e.source, n, bytes)
		e.records, e.bytes = e.records[n:], e.bytes-bytes

		last := records[n-1]
		// A seek or a restart may drop the rest of the entry.
		c.totals.skipped.add(e.skipped.take(last.Offset + 1 - p.pos.Offset - int64(n)))
		p.delivered = kgo.EpochOffset{Epoch: last.LeaderEpoch, Offset: last.Offset + 1}
		p.pos, p.lastTime = p.delivered, last.Timestamp.UnixMilli()
		if len(e.records) == 0 {
			*room -= e.size
			p.popEmpty()
		}
	}
	out.Records = c.concat(runs, loans)
	return out
}

// popEmpty removes the entries at the front of the queue that have no records or error.
func (p *partition) popEmpty() {
	for len(p.queue) > 0 && len(p.queue[0].records) == 0 && p.queue[0].err == nil {
		p.pop()
	}
}

func (p *partition) pop() {
	e := p.queue[0]
	p.queue[0], p.queue = nil, p.queue[1:]
	p.pos = e.next
	p.c.totals.skipped.add(e.skipped)
	p.free(e)
	if e.loan != nil && p.c.cfg.reuse {
		e.loan.release()
	}
}

// discard drops an entry that a poll has not wholly taken.
func (p *partition) discard(e *entry) {
	c := p.c
	c.totals.bufferedRecords -= int64(len(e.records))
	c.totals.bufferedBytes -= e.bytes
	p.free(e)
	c.deferred = append(c.deferred, func() {
		c.opts.Hooks.FireUnbuffered(e.records, false)
		if e.loan != nil && c.cfg.reuse {
			e.loan.release()
		}
	})
}

// free gives back an entry's share of the budget.
func (p *partition) free(e *entry) {
	if e.loan != nil {
		e.chunk.Consumed()
	}
	if e.broker != nil {
		p.c.tier.Charge(-e.size)
		if e.broker.queued[p]--; e.broker.queued[p] == 0 {
			delete(e.broker.queued, p)
			e.broker.Drained()
		}
	}
}
