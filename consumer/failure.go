package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/internal/locate"
	"github.com/ktier/ktier/internal/pipeline"
)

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
	if hole, ok := errors.AsType[*locate.HoleError](err); ok && c.cfg.skipHoles && hole.From == tail.Offset {
		p.lose(ctx, hole.Until, true)
		return true
	}

	failure := storageError(p.key.Topic, p.key.Partition, tail.Offset, err)
	p.locator.Doubt(ctx, err)
	action := c.cfg.policy.Decide(&p.history, fallback.Failure{
		Reason: failure.Reason, Time: time.Now(), Offset: tail.Offset,
		Progressed: p.storageWorked, BrokerHasIt: tail.Offset >= v.BrokerStart,
	})
	p.storageWorked = false
	switch action {
	case fallback.Report:
		c.log(kgo.LogLevelError, "storage failed", p.key, failure.Error())
		p.report(ctx, failure)
		return c.prober.await(ctx, p, false)
	case fallback.BrokerForSegment, fallback.BrokerUntilRecovery:
		return p.fallBack(ctx, failure, action == fallback.BrokerForSegment)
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
		c.prober.await(phase, p, oneSegment)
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
		excused := len(p.queue) > 0 || c.paused.has(p.key) || c.fallbackPump.heldBack()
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

// A prober paces the attempts on a failing bucket for the whole client: the
// partitions that wait for it take turns, one probe after each back-off.
type prober struct {
	turn     chan struct{} // its holder owns failures
	failures int

	mu        *sync.Mutex   // guards recovered
	recovered chan struct{} // closed, and replaced, when a probe works
}

func newProber() prober {
	return prober{turn: make(chan struct{}, 1), mu: new(sync.Mutex), recovered: make(chan struct{})}
}

// await returns true once storage can serve p's tail, and false if ctx ends. If
// the failure was one segment's, p probes alone.
func (pr *prober) await(ctx context.Context, p *partition, alone bool) bool {
	if alone {
		for failures := p.history.Failures(); sleep(ctx, backoff(failures)); failures++ {
			if p.probe(ctx) {
				return true
			}
		}
		return false
	}
	for ctx.Err() == nil {
		pr.mu.Lock()
		recovered := pr.recovered
		pr.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-recovered:
			if p.probe(ctx) {
				return true
			}
		case pr.turn <- struct{}{}:
			if pr.takeTurn(ctx, p) {
				return true
			}
		}
	}
	return false
}

func (pr *prober) takeTurn(ctx context.Context, p *partition) bool {
	defer func() { <-pr.turn }()
	if !sleep(ctx, backoff(p.history.Failures()+pr.failures)) {
		return false
	}
	if !p.probe(ctx) {
		if ctx.Err() == nil {
			pr.failures++
		}
		return false
	}
	pr.failures = 0
	pr.mu.Lock()
	defer pr.mu.Unlock()
	close(pr.recovered)
	pr.recovered = make(chan struct{})
	return true
}

// probe reads the tail's batch from storage, as a real read would, and drops it.
func (p *partition) probe(ctx context.Context) bool {
	tail, _ := p.cursor()
	if !p.tailIsLive() {
		return true
	}
	err := p.c.engine.Read(ctx, p.locator, tail.Offset, tail.Offset+1, (*pipeline.Chunk).Discard)
	if err == nil || errors.Is(err, locate.ErrNotTiered) && p.c.cluster != nil {
		return true
	}
	if ctx.Err() == nil {
		failure := storageError(p.key.Topic, p.key.Partition, tail.Offset, err)
		p.locator.Doubt(ctx, err)
		p.c.log(kgo.LogLevelInfo, "storage is still failing", p.key, failure.Error())
		if !p.c.cfg.policy.Allowed() || tail.Offset < p.locator.View().BrokerStart {
			p.report(ctx, failure)
		}
	}
	return false
}
