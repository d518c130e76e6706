package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/franz"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
)

// A partition is the subscription state of one partition, and the only owner of
// its positions. One feed at a time, from storage or a broker, appends to its
// queue; polls take from the front.
type partition struct {
	c      *Client
	key    leader.Key
	log    tier.Log
	bounds *Range // if it came from ConsumeRanges

	ctx     context.Context
	stop    context.CancelFunc
	checked chan struct{} // nudged after each new view
	resumed chan struct{} // nudged when the user resumes it

	brokerErrors int // in a row; it belongs to the feed

	// The rest is guarded by c.mu.

	// want is where to begin, until that is known as an offset. expected is true
	// if a commit, a range or a seek named it, so that its absence is a loss.
	want     *franz.Offset
	expected bool
	settled  bool // pos and until have been known; from then on, only a seek sets want

	boundsErr error // why its bounds give less than was asked for
	undecided bool  // with no broker, it has stopped at a transaction that has no marker

	// pos is the next offset for a poll, and tail the next for the queue. Each
	// has the leader epoch of the offset before it.
	pos, tail kgo.EpochOffset
	until     int64
	begun     bool  // something has been queued since the start or the last seek
	lastTime  int64 // the timestamp of the last record delivered

	queue     []*entry
	inReady   bool
	yielding  bool               // a Records loop is taking from the queue, so no other poll may
	interrupt context.CancelFunc // ends the current feed, and voids its results

	view        *leader.View
	verified    time.Time // when the leader last vouched for reading from storage
	answered    time.Time // when view arrived
	onStorage   bool      // the feed is reading storage
	pausedSince time.Time

	source   Source
	failure  *StorageError    // why source is FromFallback
	location *locate.Location // the last one read

	commitState // in a group
}

// assign starts consuming a partition, replacing any state that it has. The
// caller holds c.mu.
func (c *Client) assign(key leader.Key, want franz.Offset, expected bool) *partition {
	if old := c.partitions[key]; old != nil {
		c.drop(old)
	}
	p := &partition{
		c: c, key: key, log: tier.Log{Partition: c.tier.Track(key), Committed: c.opts.Committed},
		checked: make(chan struct{}, 1), resumed: make(chan struct{}, 1),
		want: &want, expected: expected, until: leader.Unbounded, interrupt: func() {},
	}
	p.ctx, p.stop = context.WithCancel(c.ctx)
	c.partitions[key] = p
	if !c.closed {
		c.wg.Go(p.run)
	}
	return p
}

// drop stops consuming a partition. The caller holds c.mu.
func (c *Client) drop(p *partition) {
	delete(c.partitions, p.key)
	p.stop()
	p.restart()
	if c.member != nil {
		c.member.forget(p)
	}
	c.wake()
}

func (p *partition) run() {
	defer p.log.Close()
	p.c.mu.Lock()
	if p.log.OnView = p.onView; p.bounds != nil {
		p.log.TopicID = p.bounds.TopicID
	}
	p.c.unlock()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(p.checkPeriodically)
	for p.ctx.Err() == nil {
		ctx, cancel := context.WithCancel(p.ctx)
		p.c.mu.Lock()
		p.interrupt = cancel
		p.c.unlock()
		p.feed(ctx)
		<-ctx.Done()
	}
}

// restart empties the queue, and has a new feed begin at the poll position. The
// caller holds c.mu.
func (p *partition) restart() {
	p.interrupt()
	startLoss := p.startLoss()
	for _, e := range p.queue {
		p.discard(e)
	}
	p.queue, p.tail, p.undecided = nil, p.pos, false
	if startLoss != nil && p.want == nil {
		p.enqueueLoss(p.ctx, startLoss, true) // the new feed would not find it again
	}
}

// seek moves the partition. The caller holds c.mu.
func (p *partition) seek(to kgo.EpochOffset) {
	if p.want == nil && to == p.pos {
		return
	}
	p.pos, p.want, p.expected, p.begun, p.lastTime = to, new(franz.Exactly(to)), true, false, 0
	p.restart()
}

// finished reports whether polls have had all of a bounded partition. The
// caller holds c.mu.
func (p *partition) finished() bool {
	return p.want == nil && (p.pos.Offset >= p.until || p.undecided) && len(p.queue) == 0
}

// cursor returns the next offset for the queue, and the one to stop at.
func (p *partition) cursor() (tail kgo.EpochOffset, until int64) {
	p.c.mu.Lock()
	defer p.c.unlock()
	return p.tail, p.until
}

// SetOffsets is kgo's: it moves partitions that are being consumed, in either
// direction, and in a group sets what will be committed.
func (c *Client) SetOffsets(offsets map[string]map[int32]kgo.EpochOffset) {
	c.mu.Lock()
	defer c.unlock()
	if c.member != nil {
		c.member.setOffsets(offsets)
		return
	}
	for topic, partitions := range offsets {
		for index, to := range partitions {
			if p := c.partitions[leader.Key{Topic: topic, Partition: index}]; p != nil && to.Offset >= 0 {
				p.seek(to)
			}
		}
	}
}
