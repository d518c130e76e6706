package consumer

import (
	"context"
	"io"

	"github.com/ktier/ktier/internal/tier"
)

// feed fills the queue until ctx ends, the partition reaches its end, or it meets an
// error that only a seek can clear. It reads from storage until it gets a hand-off,
// which names offsets that a broker must serve, and tries storage again after those.
func (p *partition) feed(ctx context.Context) {
	goOn := p.awaitView(ctx) && p.resolveBounds(ctx)
	for goOn && p.awaitResume(ctx) && p.checkTail(ctx, p.log.View()) {
		var handoff *tier.Handoff
		switch handoff, goOn = p.readStorage(ctx); {
		case handoff == nil:
		case handoff.Failure == nil:
			goOn = p.readUntiered(ctx)
		default:
			goOn = p.fallBack(ctx, handoff)
		}
	}
}

// readStorage queues records from the bucket. It returns the hand-off to a broker, if
// that is why it stopped, and whether the feed may go on.
func (p *partition) readStorage(ctx context.Context) (handoff *tier.Handoff, goOn bool) {
	c := p.c
	c.mu.Lock()
	request := tier.Request{From: p.tail, Until: p.until, Committed: c.opts.Committed, KeepControl: c.opts.KeepControl, NotBefore: c.cfg.stamped.From}
	p.onStorage = true // so that onView restarts the feed if the log is truncated or trimmed
	c.unlock()
	defer p.update(context.Background(), func() { p.onStorage = false })

	cursor := c.tier.Open(p.log.Partition, request)
	defer cursor.Close()
	for ctx.Err() == nil {
		switch step, err := cursor.Next(ctx); {
		case step.Chunk != nil:
			p.enqueueChunk(ctx, step.Chunk)
		case step.Skipped > 0:
			p.update(ctx, func() {
				p.begun = true
				p.enqueue(ctx, &entry{next: step.Next, skipped: Skipped{OutsideWindow: step.Skipped}})
			})
		case step.Hole != nil:
			p.skipHole(ctx, step.Hole)
		case step.Handoff != nil:
			return step.Handoff, true
		case step.Undecided != nil:
			p.update(ctx, func() {
				p.undecided = true
				p.enqueue(ctx, &entry{err: step.Undecided, next: p.tail})
			})
			return nil, false
		case err == io.EOF: //nolint:errorlint // it is returned bare, and a failure may wrap it
			p.update(ctx, func() { // with no broker, the log's end may only now be known
				p.until = min(p.until, p.tail.Offset)
				c.wake()
			})
			return nil, false
		case err == tier.ErrLeftLog: //nolint:errorlint // it is returned bare
			return nil, true
		default:
			p.report(ctx, err)
		}
	}
	return nil, false
}

// update calls change under c.mu, unless the feed of ctx has been replaced.
func (p *partition) update(ctx context.Context, change func()) {
	p.c.mu.Lock()
	defer p.c.unlock()
	if ctx.Err() == nil {
		change()
	}
}
