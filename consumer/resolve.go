package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
)

// resolve turns a place into an offset under the locator's latest view, as
// ListOffsets would. An exact offset is returned as it is, in the log or not.
func (c *Client) resolve(ctx context.Context, locator *locate.Partition, at place) (int64, error) {
	if err := c.confirmView(ctx, locator, at); err != nil {
		return 0, err
	}
	v := locator.View()
	end := max(v.End(c.committed), v.LogStart)
	switch at.kind {
	case atStart:
		return min(v.LogStart+max(at.relative, 0), end), nil
	case atEnd:
		return max(end+min(at.relative, 0), v.LogStart), nil
	case atLookback:
		newest := int64(-1)
		if c.cluster != nil {
			var err error
			if newest, err = c.cluster.NewestTimestamp(ctx, v, c.committed); err != nil {
				return 0, err
			}
		}
		if newest < 0 {
			newest = time.Now().UnixMilli()
		}
		return c.findTime(ctx, locator, newest-at.back.Milliseconds())
	case atTime:
		return c.findTime(ctx, locator, at.at)
	}
	return at.at, nil
}

// findTime searches the tier itself, and only then asks the leader, which so
// has no need to read remotely.
func (c *Client) findTime(ctx context.Context, locator *locate.Partition, millis int64) (int64, error) {
	v := locator.View()
	end := max(v.End(c.committed), v.LogStart)
	offset, err := c.engine.FindTime(ctx, locator, v.LogStart, millis)
	for c.cfg.skipHoles {
		hole, ok := asHole(err, v, offset)
		if !ok {
			break
		}
		c.warn("a search by time skipped a hole", v.Key(), hole.Error())
		offset, err = c.engine.FindTime(ctx, locator, hole.Until, millis)
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return offset, err
	case errors.Is(err, locate.ErrNotTiered) && (offset >= end || c.cluster == nil):
		return end, nil
	case !errors.Is(err, locate.ErrNotTiered):
		failure := storageError(v.Partition.Topic, v.Partition.Index, offset, err)
		if !c.mayFallBack(locator, offset) {
			return 0, failure
		}
		c.announce(Switch{Topic: failure.Topic, Partition: failure.Partition, Offset: offset, To: FromFallback, Reason: failure.Reason, Failure: failure})
	}
	if offset, err = c.cluster.OffsetAfter(ctx, v, millis, c.committed); offset < 0 {
		offset = end
	}
	return offset, err
}

// endOf returns where Until stops a partition. The first answer stands for the
// life of the client, whoever owns the partition in between.
func (c *Client) endOf(ctx context.Context, locator *locate.Partition) (int64, error) {
	if c.cfg.until == nil {
		return leader.Unbounded, nil
	}
	if at := describe(*c.cfg.until); at.kind == atEnd && at.relative >= 0 && locator.EndInDoubt() {
		return locate.OpenEnd, nil
	}
	key := locator.View().Key()
	c.mu.Lock()
	end, noted := c.ends[key]
	c.unlock()
	if noted {
		return end, nil
	}
	end, err := c.resolveEnd(ctx, locator)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.unlock()
	if _, noted := c.ends[key]; !noted {
		c.ends[key] = end
	}
	return c.ends[key], nil
}

// resolveEnd is resolve for Until. An end that stands for a time can lie past the
// last stable offset: the read must wait for an open transaction, not stop at it.
func (c *Client) resolveEnd(ctx context.Context, locator *locate.Partition) (int64, error) {
	v, until := locator.View(), describe(*c.cfg.until)
	end, err := c.resolve(ctx, locator, until)
	if err != nil || !c.cfg.endsByTime() || end < v.End(c.committed) || end >= v.HighWatermark {
		return end, err
	}
	if until.kind == atTime {
		if at, err := c.cluster.OffsetAfter(ctx, v, until.at, false); err != nil || at >= 0 {
			return at, err
		}
	}
	return v.HighWatermark, nil
}

// insist retries a resolution, under a new view each time, and reports false if
// the feed ends first.
func (p *partition) insist(ctx context.Context, try func() (int64, error)) (int64, bool) {
	for failures := 0; ; failures++ {
		offset, err := try()
		if err == nil || ctx.Err() != nil {
			return offset, ctx.Err() == nil
		}
		p.locator.Doubt(ctx, err)
		if failures > 0 {
			if _, ours := errors.AsType[*StorageError](err); ours || !leader.Transient(err) {
				p.report(ctx, err)
			}
			if !await.Sleep(ctx, backoff(failures)) {
				return 0, false
			}
		}
		if !p.awaitView(ctx) {
			return 0, false
		}
	}
}

// settleBounds makes the partition's start and end into offsets, and reports
// whether the feed may go on.
func (p *partition) settleBounds(ctx context.Context) bool {
	c := p.c
	c.mu.Lock()
	want, bounds, settled := p.want, p.bounds, p.settled
	c.unlock()
	if want == nil {
		return true
	}
	if want.kind == atCommitted {
		p.reportFinal(ctx, errNoCommit)
		return false
	}
	until, ok := p.insist(ctx, func() (int64, error) {
		if bounds != nil && bounds.Until != nil {
			if *bounds.Until == locate.OpenEnd && c.cluster != nil { // it was made with no broker
				return p.locator.View().End(c.committed), nil
			}
			return *bounds.Until, nil
		}
		return c.endOf(ctx, p.locator)
	})
	if !ok {
		return false
	}
	start, ok := p.insist(ctx, func() (int64, error) { return c.resolve(ctx, p.locator, *want) })
	pos := kgo.EpochOffset{Epoch: -1, Offset: start}
	if want.kind == atExact {
		pos.Epoch = want.epoch
	}
	var lost *LostError
	if ok && !settled {
		lost, ok = p.checkBounds(ctx, *want, start, until)
	}
	if !ok || c.member != nil && !c.member.startPartition(ctx, p, pos) {
		return false
	}

	c.mu.Lock()
	defer c.unlock()
	if ctx.Err() != nil {
		return false
	}
	p.pos, p.tail = pos, pos
	p.expected = p.expected || start >= p.locator.View().LogStart
	for _, e := range p.queue { // errors from the attempts above
		e.next = pos
	}
	p.want, p.until, p.begun, p.settled = nil, until, want.kind != atExact, true
	if lost != nil {
		p.boundsErr, p.expected = lost, true
		p.enqueueLoss(ctx, lost, true)
	}
	if p.finished() {
		c.wake()
	}
	return true
}

// checkBounds makes sure that the offsets [from, until) are the window that was
// asked for. It returns what has been lost from its start, and whether the feed may
// go on.
func (p *partition) checkBounds(ctx context.Context, want place, from, until int64) (lost *LostError, ok bool) {
	c := p.c
	c.mu.Lock()
	resumes := p.expected
	c.unlock()
	if resumes && c.member != nil {
		want = describe(c.start) // the window began there, whatever has been committed since
	}
	var refusal *UntilError
	_, ok = p.insist(ctx, func() (_ int64, err error) {
		if refusal, err = c.checkUntil(ctx, p.locator, want, from, until); err == nil && !resumes && !describe(c.reset).noReset {
			lost, err = c.checkStart(ctx, p.locator, want, until)
		}
		return 0, err
	})
	if !ok || refusal == nil {
		return lost, ok
	}
	c.mu.Lock()
	p.boundsErr = refusal
	c.unlock()
	// The error is repeated, so that a caller who goes on after errors does not hang in silence.
	for tries := 1; ctx.Err() == nil; tries++ {
		p.report(ctx, refusal)
		await.Sleep(ctx, backoff(tries))
	}
	return nil, false
}
