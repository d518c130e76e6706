package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// idleAtEnd is how long a bounded partition waits on a silent broker before
// asking whether anything is left before its end.
const idleAtEnd = time.Second

// feed fills the queue until ctx ends, the partition reaches its end, or only a
// seek could help. Its one rule is to read from storage whatever is there, and
// the rest from the broker: hand-over, return and falling behind all follow.
func (p *partition) feed(ctx context.Context) {
	if !p.awaitView(ctx) || !p.settleBounds(ctx) {
		return
	}
	for p.awaitResume(ctx) {
		// A broker can serve an epoch that the view has not heard of, and the view's
		// segments may then hold a dead branch.
		if tail, _ := p.cursor(); tail.Epoch > p.locator.View().LeaderEpoch && !p.awaitView(ctx) {
			return
		}
		v := p.locator.View()
		if !p.checkTail(ctx, v) {
			return
		}
		from, until := p.cursor()
		if from.Offset >= until {
			return
		}
		err := p.readStorage(ctx, v, from.Offset, until)
		tail, _ := p.cursor()
		goOn := true
		switch {
		case err == nil || ctx.Err() != nil:
			return
		case errors.Is(err, errViewMoved):
		case !errors.Is(err, locate.ErrNotTiered):
			goOn = p.recover(ctx, err, v)
		case p.c.cluster == nil && until == locate.OpenEnd:
			p.endAtTail(ctx)
			return
		case p.c.cluster == nil:
			goOn = p.recover(ctx, &locate.HoleError{From: tail.Offset, Until: until}, v)
		case tail != from && tail.Offset >= v.End(p.c.committed):
			goOn = p.awaitView(ctx) // the tier may have grown past what the view knew
		default:
			goOn = p.readTail(ctx)
		}
		if !goOn {
			return
		}
	}
}

// readStorage reads under v, against which the tail has been checked. Once it is
// reading, a later view that matters restarts the feed.
func (p *partition) readStorage(ctx context.Context, v *leader.View, from, until int64) error {
	count := func(readers int) {
		p.c.mu.Lock()
		defer p.c.unlock()
		p.onStorage = readers > 0
		p.c.onStorage += readers
	}
	count(+1)
	defer count(-1)
	if p.locator.View() != v {
		return errViewMoved
	}
	worked := false
	defer func() { p.storageWorked = p.storageWorked || worked }()
	for end := from; end < until; from = end {
		if from, end = p.nextStretch(ctx, from, until); from == end {
			break
		}
		err := p.c.engine.Read(ctx, p.locator, from, end, func(chunk *pipeline.Chunk) {
			worked = true
			p.enqueueChunk(ctx, chunk)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

var errViewMoved = errors.New("there is a newer view")

// readTail reads from the broker's disk until the partition falls behind into
// the tier, or the broker refuses. It reports whether the feed may go on.
func (p *partition) readTail(ctx context.Context) bool {
	p.switchTo(ctx, FromBroker, nil)
	last, until := p.cursor()
	lastEnd := p.locator.View().End(p.c.committed)
	a := p.c.tailPump.attach(ctx, p, until)
	defer a.detach()

	var idle <-chan time.Time
	if until != leader.Unbounded {
		ticker := time.NewTicker(idleAtEnd)
		defer ticker.Stop()
		idle = ticker.C
	}
	for idleAt := last; ; {
		select {
		case <-ctx.Done():
			return false
		case err := <-a.ended:
			return err == nil || p.brokerRefused(ctx, err, a.progressed(), nil)
		case <-p.checked:
			tail, _ := p.cursor()
			v := p.locator.View()
			if tail.Offset < v.LocalStart {
				return true
			}
			// Only a partition that lags by a whole period can be in the tier,
			// and asking may cost a listing.
			if tail.Offset < lastEnd && tail != last {
				if _, err := p.locator.Locate(ctx, tail.Offset); err == nil {
					return true
				}
			}
			last, lastEnd = tail, v.End(p.c.committed)
		case <-idle:
			tail, _ := p.cursor()
			if tail == idleAt && tail.Offset >= p.locator.View().LocalStart && p.passUndeliverable(ctx, tail, until) {
				return true
			}
			idleAt = tail
		}
	}
}

// brokerRefused handles an error from a broker's fetch. Nothing is reset or
// reported until a new view confirms it: the offset may just have moved to the
// tier or to another replica. failure is why storage is not in use, if it failed.
func (p *partition) brokerRefused(ctx context.Context, err error, progressed bool, failure *StorageError) bool {
	if !p.awaitView(ctx) {
		return false
	}
	if p.brokerErrors++; progressed {
		p.brokerErrors = 1
	}
	tail, _ := p.cursor()
	v := p.locator.View()
	outOfRange := errors.Is(err, kerr.OffsetOutOfRange)
	loss, diverged := errors.AsType[*kgo.ErrDataLoss](err)
	switch {
	case diverged && loss.ResetTo < tail.Offset:
		return p.truncate(ctx, kgo.EpochOffset{Epoch: loss.ResetToEpoch, Offset: loss.ResetTo})
	case !p.tailIsLive():
		return true // for checkTail
	case outOfRange && tail.Offset > v.HighWatermark:
		return p.reset(ctx, v)
	case failure != nil:
		p.reportBoth(ctx, failure, err)
	case tail.Offset < v.LocalStart && p.brokerErrors == 1:
		return true
	case !outOfRange && !diverged || p.brokerErrors > 2:
		p.report(ctx, err)
	}
	return await.Sleep(ctx, backoff(p.brokerErrors))
}
