package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
	"github.com/ktier/ktier/remotereader"
)

// asHole returns the hole at offset that a failure of storage amounts to, if
// any. The rest of a damaged or missing log is one if no broker has it.
func asHole(err error, v *leader.View, offset int64) (*locate.HoleError, bool) {
	if hole, ok := errors.AsType[*locate.HoleError](err); ok {
		return hole, hole.From == offset
	}
	segment, ok := errors.AsType[*pipeline.SegmentError](err)
	if !ok || !errors.Is(err, remotereader.ErrCorrupt) && !errors.Is(err, remotereader.ErrMissing) {
		return nil, false
	}
	hole := &locate.HoleError{From: offset, Until: min(segment.Location.Until, v.BrokerStart), Cause: err}
	if segment.Object != "" {
		hole.Cause = fmt.Errorf("%s: %w", segment.Object, err)
	}
	return hole, segment.Location.From <= offset && offset < hole.Until
}

// skipHole moves the tail over a hole, and tells the caller. One of unknown
// length ends the partition, and counts for as many offsets as are known of it.
func (p *partition) skipHole(ctx context.Context, hole *locate.HoleError) {
	p.c.mu.Lock()
	defer p.c.unlock()
	if hole.Until == locate.OpenEnd && ctx.Err() == nil {
		p.until = min(p.until, max(p.locator.View().HighWatermark, hole.From+1))
	}
	lost := &LostError{Topic: p.key.Topic, Partition: p.key.Partition, From: hole.From, Until: min(hole.Until, p.until)}
	if hole.Cause != nil {
		lost.hole = hole
	}
	p.enqueueLoss(ctx, lost, true)
}

// endAtTail ends a partition whose bound was the log's end, wherever that proved to be.
func (p *partition) endAtTail(ctx context.Context) {
	p.c.mu.Lock()
	defer p.c.unlock()
	if ctx.Err() == nil {
		p.until = p.tail.Offset
		p.c.wake()
	}
}

// confirmView makes sure of the log's end before a place is resolved against it.
// With no broker, that of a long log is only presumed at first.
func (c *Client) confirmView(ctx context.Context, locator *locate.Partition, at place) error {
	if at.kind == atExact || at.kind == atStart && at.relative <= 0 {
		return nil
	}
	openEnd, err := locator.Confirm(ctx)
	if err == nil && at.kind == atEnd && at.relative < 0 && !c.cfg.skipHoles {
		err = openEnd
	}
	if v := locator.View(); err != nil {
		return storageError(v.Partition.Topic, v.Partition.Index, v.HighWatermark, err)
	}
	return nil
}
