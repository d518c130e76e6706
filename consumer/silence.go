package consumer

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/recordbatch"
)

// passUndeliverable moves the tail over a gap that compaction has left just
// before the last stable offset. A read_committed fetch there returns no batch,
// so nothing else might ever show that the end was reached.
func (p *partition) passUndeliverable(ctx context.Context, tail kgo.EpochOffset, until int64) (moved bool) {
	c, v := p.c, p.locator.View()
	c.mu.Lock()
	waiting := len(p.queue) > 0 || c.paused.has(p.key) || len(c.tailPump.waiting) > 0
	c.unlock()
	if waiting || !c.committed || tail.Offset >= v.LastStable {
		return false
	}
	reply, err := c.cluster.Fetch(ctx, v, leader.Fetch{Offset: tail.Offset, MaxBytes: 1})
	if err != nil {
		return false
	}
	h, err := recordbatch.ParseHeader(reply.RecordBatches)
	next := min(h.BaseOffset, v.LastStable, until)
	if err != nil || h.Magic < 2 || h.BaseOffset < v.LastStable || next <= tail.Offset {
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
