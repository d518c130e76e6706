package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/recovery"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// unprovenFallbackRate limits fallback.Auto until storage has worked once. A
// failure before that is most likely a wrong setting, which will not pass.
const unprovenFallbackRate = 20 << 20

// fallbackRate returns the limit on fallback in bytes a second, or 0 for none.
func (c *Client) fallbackRate() int64 {
	if c.cfg.policy == fallback.Auto() && !c.storageServed.Load() {
		return unprovenFallbackRate
	}
	return c.cfg.policy.Rate()
}

// recover acts on a failure of storage under view was, and reports whether the
// feed may go on. The leader is asked first, since retention or an election
// may explain it.
func (p *partition) recover(ctx context.Context, err error, was *leader.View) bool {
	c := p.c
	if !p.awaitView(ctx) {
		return false
	}
	tail, _ := p.cursor()
	v := p.locator.View()
	if tail.Offset < v.LogStart || v.LeaderEpoch != was.LeaderEpoch {
		return true
	}
	hole, isHole := asHole(err, v, tail.Offset)
	_, sure := errors.AsType[*locate.HoleError](err) // a damaged log gets a second look first
	if isHole && sure && c.cfg.skipHoles {
		p.skipHole(ctx, hole)
		return true
	}

	failure := storageError(p.key.Topic, p.key.Partition, tail.Offset, err)
	if c.cluster == nil && errors.Is(err, pipeline.ErrOpenAtEnd) {
		c.mu.Lock()
		defer c.unlock()
		p.undecided = p.undecided || ctx.Err() == nil
		p.enqueue(ctx, &entry{err: failure, next: p.tail})
		return false
	}
	p.locator.Doubt(ctx, err)
	action := p.history.Decide(c.cfg.policy, recovery.Failure{
		Reason: failure.Reason, Time: time.Now(), Offset: tail.Offset,
		Progressed: p.storageWorked, BrokerHasIt: tail.Offset >= v.BrokerStart,
	})
	p.storageWorked = false
	switch action {
	case recovery.Report:
		if isHole && c.cfg.skipHoles {
			p.skipHole(ctx, hole)
			return true
		}
		c.log(kgo.LogLevelError, "storage failed", p.key, failure.Error())
		p.report(ctx, failure)
		return c.prober.await(ctx, p, failure.Reason)
	case recovery.BrokerForSegment, recovery.BrokerUntilRecovery:
		return p.fallBack(ctx, failure, action == recovery.BrokerForSegment)
	}
	return true
}

// fallBack reads tiered data through the broker until storage is worth trying
// again, and reports whether the feed may go on.
func (p *partition) fallBack(ctx context.Context, failure *StorageError, oneSegment bool) bool {
	c := p.c
	p.switchTo(ctx, FromFallback, failure)
	tail, stopAt := p.cursor()
	switch v := p.locator.View(); {
	case oneSegment && failure.segmentEnd > tail.Offset:
		stopAt = min(stopAt, failure.segmentEnd)
	case v.LocalStart > tail.Offset:
		stopAt = min(stopAt, v.LocalStart)
	default:
		stopAt = min(stopAt, v.End(c.committed))
	}

	// The phase ends when a probe of storage works, whatever the broker is doing.
	phase, end := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer end()
		c.prober.await(phase, p, failure.Reason)
	})
	defer wg.Wait()
	defer end()

	for phase.Err() == nil {
		progressed, err := p.readFallback(phase, stopAt, failure)
		if err == nil {
			break
		}
		if !p.brokerRefused(phase, err, progressed, failure) {
			return phase.Err() != nil && ctx.Err() == nil
		}
		if !p.tailIsLive() {
			break
		}
	}
	return ctx.Err() == nil
}

// tailIsLive reports whether the queue's tail is still where a fetch left it,
// inside the log.
func (p *partition) tailIsLive() bool {
	tail, _ := p.cursor()
	v := p.locator.View()
	return tail.Offset >= v.LogStart && (tail.Epoch < 0 || tail.Offset <= v.Lineage.EndOf(tail.Epoch))
}

// readFallback returns the broker's error, or nil at stopAt or when ctx ends.
func (p *partition) readFallback(ctx context.Context, stopAt int64, failure *StorageError) (progressed bool, err error) {
	c := p.c
	last, _ := p.cursor()
	if last.Offset >= stopAt {
		return false, nil
	}
	a := c.fallbackPump.attach(ctx, p, stopAt)
	defer a.detach()
	for since := time.Now(); ; {
		select {
		case <-ctx.Done():
			return a.progressed(), nil
		case err := <-a.ended:
			return a.progressed(), err
		case <-p.checked:
		}
		c.mu.Lock()
		tail := p.tail
		// Up to Kafka 4.1, a fetch reads only one partition from the tier.
		inLine := c.fallbackPump.heard[a.leader()].After(since)
		excused := inLine || len(p.queue) > 0 || c.paused.has(p.key) || c.fallbackPump.heldBack()
		c.unlock()
		if tail != last || excused {
			last, since = tail, time.Now()
		} else if waited := time.Since(since); waited >= c.cfg.checkPeriod {
			if p.passUndeliverable(ctx, tail, stopAt) {
				return true, nil
			}
			p.reportBoth(ctx, failure, fmt.Errorf("%w for %v", errNoRecords, waited.Round(time.Second)))
		}
	}
}

// reportBoth tells the caller that neither source is making progress.
func (p *partition) reportBoth(ctx context.Context, failure *StorageError, brokerErr error) {
	tail, _ := p.cursor()
	both := *failure
	both.Offset, both.BrokerErr = tail.Offset, brokerErr
	p.c.log(kgo.LogLevelError, "storage and the broker both failed", p.key, both.Error())
	p.report(ctx, &both)
}
