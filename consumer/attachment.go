package consumer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/pipeline"
	"github.com/ktier/ktier/remotereader"
)

// An attachment is one stretch of reading one partition from a broker.
type attachment struct {
	pump    *pump
	p       *partition
	topicID remotereader.UUID
	from    kgo.EpochOffset
	stopAt  int64

	// ctx ends with the attachment or its feed, and voids later results.
	ctx    context.Context
	cancel context.CancelFunc

	// ended gets nil once the queue's tail is at stopAt, or the broker's error.
	ended chan error
	moved atomic.Bool
}

// attach has the pump fetch p from its tail.
func (pm *pump) attach(ctx context.Context, p *partition, stopAt int64) *attachment {
	c := pm.c
	a := &attachment{pump: pm, p: p, stopAt: stopAt, topicID: p.locator.View().Partition.TopicID, ended: make(chan error, 1)}
	a.ctx, a.cancel = context.WithCancel(ctx)
	c.mu.Lock()
	defer c.unlock()
	if ctx.Err() != nil {
		return a // a successor may have attached already
	}
	a.from, pm.wanted[p.key] = p.tail, a
	pm.handedOver()
	if !pm.started {
		pm.started = true
		c.wg.Go(pm.run)
	}
	return a
}

// detach stops the attachment. The queue's tail does not move afterwards.
func (a *attachment) detach() {
	pm := a.pump
	pm.c.mu.Lock()
	defer pm.c.unlock()
	a.detachLocked()
}

func (a *attachment) detachLocked() {
	a.cancel()
	if pm := a.pump; pm.wanted[a.p.key] == a {
		delete(pm.wanted, a.p.key)
		if a.p.tail.Offset >= a.stopAt {
			pm.handedOver()
		} else {
			pm.changed()
		}
	}
}

func (a *attachment) leader() int32 { return a.p.locator.View().Leader }

func (a *attachment) progressed() bool { return a.moved.Load() }

func (a *attachment) end(err error) {
	a.detach()
	select {
	case a.ended <- err:
	default:
	}
}

// file queues what the broker returned for the partition.
func (a *attachment) file(part kgo.FetchPartition) {
	p, c := a.p, a.p.c
	if len(part.Records) > 0 && a.ctx.Err() == nil {
		tail, _ := p.cursor()
		e := a.entryFor(part, tail)
		c.keepStamped(e)
		c.hooks.fireBuffered(e.records)
		c.mu.Lock()
		if p.tail != tail {
			a.detachLocked() // the feed has moved on
		}
		p.begun = p.begun || a.ctx.Err() == nil
		p.enqueue(a.ctx, e)
		a.pump.heard[a.leader()] = time.Now()
		c.unlock()
		a.moved.Store(true)
		if e.next.Offset >= a.stopAt {
			a.end(nil)
			return
		}
	}
	switch {
	case part.Err == nil:
	case a.pump.retriedByKgo(part.Err):
		p.report(a.ctx, part.Err)
	default:
		a.end(part.Err)
	}
}

// entryFor keeps the records in [tail, stopAt) that the caller wants.
func (a *attachment) entryFor(part kgo.FetchPartition, tail kgo.EpochOffset) *entry {
	e := &entry{
		next: tail, source: a.pump.source, pump: a.pump, records: part.Records[:0],
		highWatermark: part.HighWatermark, lastStable: part.LastStableOffset, logStart: part.LogStartOffset,
	}
	for _, r := range part.Records {
		if r.Offset < e.next.Offset {
			continue
		}
		if r.Offset >= a.stopAt {
			if e.next.Offset < a.stopAt {
				// Not the view's epoch there: the broker may be on a branch that it has not seen.
				e.next = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: a.stopAt}
			}
			break
		}
		e.next = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
		if r.Attrs.IsControl() && !a.p.c.keepControl {
			e.skipped.Control++
		} else {
			e.records = append(e.records, r)
		}
	}
	e.skipped.ByBroker = e.next.Offset - tail.Offset - int64(len(e.records)) - e.skipped.Control
	e.bytes = pipeline.Payload(e.records)
	e.size = e.bytes + int64(len(e.records))*pipeline.RecordOverhead
	return e
}
