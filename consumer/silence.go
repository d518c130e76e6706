package consumer

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/recordbatch"
)

// passUndeliverable moves the tail over aborted or empty batches just before the
// end. franz-go skips them without a word, so no record might ever show that
// the end was reached.
func (p *partition) passUndeliverable(ctx context.Context, tail kgo.EpochOffset, until int64) (moved bool) {
	c, v := p.c, p.locator.View()
	c.mu.Lock()
	waiting := len(p.queue) > 0 || c.paused.has(p.key) || len(c.tailPump.waiting) > 0
	c.unlock()
	if waiting || tail.Offset >= v.End(c.committed) {
		return false
	}
	reply, err := c.cluster.Fetch(ctx, v, leader.Fetch{Offset: tail.Offset, MaxBytes: 1 << 20, Committed: c.committed})
	if err != nil {
		return false
	}
	opts := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: tail.Offset, Topic: p.key.Topic, Partition: p.key.Partition}
	if c.committed {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	decompressor := c.decompressor
	if decompressor == nil {
		decompressor = kgo.DefaultDecompressor()
	}
	fetched, next := kgo.ProcessFetchPartition(opts, reply, decompressor, nil)
	if fetched.Err != nil || len(fetched.Records) > 0 {
		return false
	}
	if next = max(next, tail.Offset); next == tail.Offset && c.committed {
		// The next batch may be past the last stable offset, with only a gap before it.
		if reply, err = c.cluster.Fetch(ctx, v, leader.Fetch{Offset: next, MaxBytes: 1}); err != nil {
			return false
		}
		if h, err := recordbatch.ParseHeader(reply.RecordBatches); err == nil && h.Magic >= 2 {
			next = min(h.BaseOffset, v.LastStable)
		}
	}
	if next = min(next, until); next <= tail.Offset {
		return false
	}
	c.mu.Lock()
	defer c.unlock()
	if p.tail != tail {
		return false
	}
	p.enqueue(ctx, &entry{next: kgo.EpochOffset{Epoch: v.Lineage.At(next - 1), Offset: next}, skipped: Skipped{ByBroker: next - tail.Offset}})
	return true
}
