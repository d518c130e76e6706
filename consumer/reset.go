package consumer

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
)

// checkTail holds the queue's tail against a view, and moves it if it
// has left the log. It reports whether the feed may go on.
func (p *partition) checkTail(ctx context.Context, v *leader.View) bool {
	tail, until := p.cursor()
	if end := v.Lineage.EndOf(tail.Epoch); tail.Epoch >= 0 && tail.Offset > end {
		return p.truncate(ctx, kgo.EpochOffset{Epoch: v.Lineage.At(end - 1), Offset: end})
	}
	if tail.Offset < v.LogStart && tail.Offset < until {
		return p.reset(ctx, v)
	}
	return true
}

// truncate moves back to where the log diverged from what was read (KIP-320).
func (p *partition) truncate(ctx context.Context, to kgo.EpochOffset) bool {
	p.c.mu.Lock()
	defer p.c.unlock()
	if ctx.Err() != nil {
		return false
	}
	if p.pos != p.tail {
		p.restart() // the caller may have seen none of what was lost
		return false
	}
	p.enqueue(ctx, &entry{next: to, err: &kgo.ErrDataLoss{
		Topic: p.key.Topic, Partition: p.key.Partition,
		ConsumedTo: p.pos.Offset, ConsumedToEpoch: p.pos.Epoch, ResetTo: to.Offset, ResetToEpoch: to.Epoch,
	}})
	return true
}

// reset applies kgo.ConsumeResetOffset to a tail that v shows to be out of range.
func (p *partition) reset(ctx context.Context, v *leader.View) bool {
	c := p.c
	c.mu.Lock()
	tail, begun, expected, lastTime := p.tail, p.begun, p.expected || p.begun, p.lastTime
	c.unlock()

	below := tail.Offset < v.LogStart
	policy := describe(c.reset)
	switch {
	case policy.noReset:
		p.reportFinal(ctx, kerr.OffsetOutOfRange)
		return false
	case below && (begun || c.cfg.hasRanges), policy.kind == atRewind && lastTime == 0:
		policy = place{kind: atStart}
	case policy.kind == atRewind:
		policy = place{kind: atTime, at: lastTime - policy.back.Milliseconds()}
	}
	offset, ok := p.insist(ctx, func() (int64, error) { return c.resolve(ctx, p.locator, policy) })
	if !ok {
		return false
	}
	v = p.locator.View()
	to := kgo.EpochOffset{Epoch: -1, Offset: max(min(offset, v.End(c.committed)), v.LogStart)}
	switch {
	case !below && begun:
		return p.truncate(ctx, to)
	case below && expected:
		p.lose(ctx, v.LogStart, c.cfg.until != nil || c.cfg.hasRanges)
	}
	c.mu.Lock()
	defer c.unlock()
	if p.tail.Offset < p.until || !below {
		p.enqueue(ctx, &entry{next: to})
	}
	return true
}

// lose moves the tail over offsets that no longer exist.
func (p *partition) lose(ctx context.Context, to int64, tell bool) {
	c := p.c
	c.mu.Lock()
	lost := &LostError{Topic: p.key.Topic, Partition: p.key.Partition, From: p.tail.Offset, Until: min(to, p.until)}
	e := &entry{next: kgo.EpochOffset{Epoch: -1, Offset: lost.Until}, skipped: Skipped{Lost: lost.Until - lost.From}}
	if tell {
		e.err = lost
	}
	p.enqueue(ctx, e)
	c.unlock()
	c.warn("offsets were lost", p.key, fmt.Sprint(lost))
}
