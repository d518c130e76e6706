package consumer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/franz/rawfetch"
	"github.com/ktier/ktier/internal/tier/pipeline"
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

	// These belong to the pump's goroutine.
	decoder    *pipeline.FetchDecoder
	watermarks struct{ high, lastStable, logStart int64 } // of the last reply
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
	a.decoder = c.engine.NewFetchDecoder(p.key.Topic, p.key.Partition, a.from.Offset, stopAt)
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

func (a *attachment) detached() bool { return a.ctx.Err() != nil }

func (a *attachment) leader() int32 { return a.p.locator.View().Leader }

func (a *attachment) progressed() bool { return a.moved.Load() }

func (a *attachment) end(err error) {
	a.detach()
	select {
	case a.ended <- err:
	default:
	}
}

// receive puts what the broker returned for the partition in the pump's backlog.
func (a *attachment) receive(part kgo.FetchPartition) {
	for _, envelope := range part.Records {
		reply, err := rawfetch.Open(envelope)
		if err != nil {
			a.end(err)
			return
		}
		if b := &a.pump.backlog; a.decoder.Stored() == 0 {
			b.stored = append(b.stored, a)
		}
		a.decoder.Add(reply)
		a.watermarks.high, a.watermarks.lastStable, a.watermarks.logStart = part.HighWatermark, part.LastStableOffset, part.LogStartOffset
	}
	switch {
	case part.Err == nil:
	case a.pump.retriedByKgo(part.Err):
		a.p.report(a.ctx, part.Err)
	default:
		a.end(part.Err)
	}
}

// file queues records that the backlog has decoded.
func (a *attachment) file(fetched pipeline.Fetched) {
	p, c := a.p, a.p.c
	if fetched.Next > 0 && !a.detached() {
		tail, _ := p.cursor()
		e := a.entryFor(fetched, tail)
		c.keepStamped(e)
		a.pump.hooks.fireBatchRead(p.key, fetched.Batches)
		c.hooks.fireBuffered(e.records)
		c.mu.Lock()
		if p.tail != tail {
			a.detachLocked() // the feed has moved on
		}
		p.begun = p.begun || !a.detached()
		p.enqueue(a.ctx, e)
		a.pump.heard[a.leader()] = time.Now()
		c.unlock()
		a.moved.Store(true)
		if e.next.Offset >= a.stopAt {
			a.end(nil)
			return
		}
	}
	if fetched.Err != nil {
		a.end(fetched.Err)
	}
}

// entryFor keeps the records from tail on that the caller wants.
func (a *attachment) entryFor(fetched pipeline.Fetched, tail kgo.EpochOffset) *entry {
	e := &entry{
		next: tail, source: a.pump.source, pump: a.pump, records: fetched.Records[:0],
		highWatermark: a.watermarks.high, lastStable: a.watermarks.lastStable, logStart: a.watermarks.logStart,
	}
	if fetched.Next > tail.Offset {
		// Not the view's epoch there: the broker may be on a branch that it has not seen.
		e.next = kgo.EpochOffset{Epoch: fetched.Epoch, Offset: fetched.Next}
	}
	for _, r := range fetched.Records {
		switch {
		case r.Offset < tail.Offset:
		case r.Attrs.IsControl() && !a.p.c.keepControl:
			e.skipped.Control++
		default:
			e.records = append(e.records, r)
		}
	}
	e.skipped.ByBroker = e.next.Offset - tail.Offset - int64(len(e.records)) - e.skipped.Control
	e.bytes = pipeline.Payload(e.records)
	e.size = e.bytes + int64(len(e.records))*pipeline.RecordOverhead
	return e
}
