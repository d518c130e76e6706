package consumer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/fetcher"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// A brokerSource puts what a fetcher reads from the brokers into the partitions' queues.
type brokerSource struct {
	*fetcher.Fetcher
	c      *Client
	source Source
	queued map[*partition]int // how many of its entries each partition has queued; guarded by c.mu
}

func newBrokerSource(c *Client, source Source) *brokerSource {
	b := &brokerSource{c: c, source: source, queued: make(map[*partition]int)}
	b.Fetcher = fetcher.New(c.ctx, fetcher.Config{Tier: c.tier, Settings: &c.opts, Memory: c.cfg.memory, Fallback: source == FromFallback, Caller: b})
	return b
}

// attach starts to fetch a partition, from its queue's tail up to until.
func (b *brokerSource) attach(ctx context.Context, p *partition, until int64) *fetcher.Attachment {
	tail, _ := p.tailAndEnd()
	return b.Attach(ctx, p.log, tail, until, receiver{b, p})
}

// Queued implements [fetcher.Caller].
func (b *brokerSource) Queued() (pollable bool, stuck map[leader.Key]bool) {
	b.c.mu.Lock()
	defer b.c.unlock()
	now, stuck := time.Now(), make(map[leader.Key]bool)
	for p := range b.queued {
		if p.deliverable(now) {
			pollable = true
		} else {
			stuck[p.key] = true
		}
	}
	return pollable, stuck
}

// Fail implements [fetcher.Caller].
func (b *brokerSource) Fail(err error) {
	b.c.mu.Lock()
	defer b.c.unlock()
	b.c.addPendingErr("", -1, err)
}

// A receiver is the [fetcher.Receiver] of one partition.
type receiver struct {
	from *brokerSource
	p    *partition
}

func (r receiver) Report(ctx context.Context, err error) { r.p.report(ctx, err) }

func (r receiver) Receive(ctx context.Context, fetched fetcher.Records) bool {
	p, c := r.p, r.p.c
	tail, _ := p.tailAndEnd()
	e := r.entryFor(fetched, tail)
	c.keepStamped(e)
	c.opts.Hooks.FireBuffered(e.records)
	c.mu.Lock()
	defer c.unlock()
	if p.tail != tail { // the feed has moved on
		p.account(e)
		p.discard(e)
		return false
	}
	p.begun = p.begun || ctx.Err() == nil
	p.enqueue(ctx, e)
	return true
}

// entryFor makes a queue entry of the fetched records. It leaves out those before tail,
// and control records unless the user keeps them.
func (r receiver) entryFor(fetched fetcher.Records, tail kgo.EpochOffset) *entry {
	e := &entry{
		next: tail, source: r.from.source, broker: r.from, records: fetched.Records[:0],
		highWatermark: fetched.HighWatermark, lastStable: fetched.LastStable, logStart: fetched.LogStart,
	}
	if fetched.Next.Offset > tail.Offset {
		e.next = fetched.Next
	}
	for _, record := range fetched.Records {
		switch {
		case record.Offset < tail.Offset:
		case record.Attrs.IsControl() && !r.p.c.opts.KeepControl:
			e.skipped.Control++
		default:
			e.records = append(e.records, record)
		}
	}
	e.skipped.ByBroker = e.next.Offset - tail.Offset - int64(len(e.records)) - e.skipped.Control
	e.bytes = pipeline.Payload(e.records)
	e.size = e.bytes + int64(len(e.records))*pipeline.RecordOverhead
	return e
}
