package consumer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/leader"
)

// A commitMode says when a poll's records become committable, which is when we
// report them to the embedded client.
type commitMode int

const (
	commitDefault commitMode = iota // as the next poll starts
	commitGreedy                    // as the poll returns
	commitManual                    // the same, but only the user commits
	commitMarks                     // never: the user's marks go straight through
)

const (
	verifyEvery = time.Second

	// A partition that is being revoked takes no position, so a seed may fail
	// for a while before that means anything.
	seedRetry    = 100 * time.Millisecond
	seedPatience = 10 * time.Second
)

type commitFunc = func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error)

// progress is the part of a partition's state that concerns commits.
type progress struct {
	// delivered is one past the last record polled, or else the start. Unlike
	// the poll position it passes no skipped offset, so commits equal kgo's.
	delivered  kgo.EpochOffset
	unreported bool

	seeded        bool
	seed          kgo.EpochOffset
	fetchedCommit *kgo.EpochOffset // the group's, at assignment
}

// offsets is kgo's shape for a position in each partition.
type offsets map[string]map[int32]kgo.EpochOffset

func (o offsets) get(key leader.Key) (kgo.EpochOffset, bool) {
	offset, ok := o[key.Topic][key.Partition]
	return offset, ok
}

func (o offsets) set(topic string, partition int32, offset kgo.EpochOffset) {
	if o[topic] == nil {
		o[topic] = make(map[int32]kgo.EpochOffset)
	}
	o[topic][partition] = offset
}

func (o offsets) remove(key leader.Key) {
	if delete(o[key.Topic], key.Partition); len(o[key.Topic]) == 0 {
		delete(o, key.Topic)
	}
}

func (o offsets) merge(other offsets) {
	for topic, partitions := range other {
		for index, offset := range partitions {
			o.set(topic, index, offset)
		}
	}
}

func (o offsets) orNil() offsets {
	if len(o) == 0 {
		return nil
	}
	return o
}

// positions returns the embedded client's position in each partition that it
// still owns and that has been seeded.
func (m *member) positions() offsets {
	front := m.c.Client
	all := make(offsets)
	uncommitted := front.UncommittedOffsets() // first: a commit moves an entry from this to the other
	all.merge(front.CommittedOffsets())
	all.merge(uncommitted)
	return all
}

// seed gives the embedded client a first position, without which it would
// ignore marks. No record flows until that is seen to have worked.
func (m *member) seed(ctx context.Context, p *partition, pos kgo.EpochOffset) bool {
	c := m.c
	for began := time.Now(); ; {
		c.mu.Lock()
		if ctx.Err() == nil && !p.seeded {
			c.Client.SetOffsets(offsets{p.key.Topic: {p.key.Partition: pos}})
			_, p.seeded = m.positions().get(p.key)
			p.seed, p.delivered = pos, pos
		}
		seeded := p.seeded
		c.unlock()
		if seeded {
			return true
		}
		if time.Since(began) > seedPatience {
			p.report(ctx, errProgressLost)
		}
		if !sleep(ctx, seedRetry) {
			return false
		}
	}
}

// polled notes what a poll is about to return. The caller holds c.mu.
func (m *member) polled(served []*partition) {
	for _, p := range served {
		if p.seeded {
			p.unreported, m.pending[p] = true, true
		}
		if m.transactional {
			m.inTxn[p] = true
		}
	}
	if m.c.mode == commitGreedy || m.c.mode == commitManual {
		m.report(served)
	}
}

// pollStarts makes the previous poll committable. The caller holds c.mu.
func (m *member) pollStarts() {
	if m.c.mode == commitDefault {
		m.reportPending()
	}
}

func (m *member) reportPending() { m.report(slices.Collect(maps.Keys(m.pending))) }

// report tells the embedded client what has been delivered. franz-go does not
// promise that this works, so it is checked now and then. The caller holds c.mu.
func (m *member) report(partitions []*partition) {
	reported := make(offsets)
	for _, p := range partitions {
		if delete(m.pending, p); p.unreported {
			reported.set(p.key.Topic, p.key.Partition, p.delivered)
			p.unreported = false
		}
	}
	if len(reported) == 0 {
		return
	}
	m.c.Client.SetOffsets(reported)
	if time.Since(m.verified) < verifyEvery {
		return
	}
	m.verified = time.Now()
	positions := m.positions()
	for _, p := range partitions {
		want, ok := reported.get(p.key)
		got, owned := positions.get(p.key)
		if ok && got.Offset < want.Offset && (owned || !m.transactional) {
			m.c.notice(p.key.Topic, p.key.Partition, errProgressLost)
		}
	}
}

// commitCallback returns the user's kgo.AutoCommitCallback, or kgo's default.
func (c *Client) commitCallback() commitFunc {
	if c.onCommit != nil {
		return c.onCommit
	}
	callback, _ := c.OptValue(kgo.AutoCommitCallback).(commitFunc)
	return callback
}

// UncommittedOffsets is kgo's: what has been polled and not committed.
func (c *Client) UncommittedOffsets() map[string]map[int32]kgo.EpochOffset {
	c.mu.Lock()
	defer c.unlock()
	uncommitted := make(offsets)
	if c.mode != commitMarks {
		uncommitted.merge(c.Client.UncommittedOffsets())
	}
	committed := offsets(c.Client.CommittedOffsets())
	for key, p := range c.partitions {
		if commit, ok := committed.get(key); p.seeded && (p.unreported || c.mode == commitMarks) {
			if uncommitted.set(key.Topic, key.Partition, p.delivered); ok && commit == p.delivered {
				uncommitted.remove(key)
			}
		}
	}
	return c.withoutSeeds(uncommitted, committed)
}

// withoutSeeds removes the positions that only seeding put there.
func (c *Client) withoutSeeds(positions, committed offsets) offsets {
	for key, p := range c.partitions {
		at, _ := positions.get(key)
		if _, ok := committed.get(key); p.seeded && at == p.seed && !ok {
			positions.remove(key)
		}
	}
	return positions.orNil()
}

// MarkedOffsets is kgo's.
func (c *Client) MarkedOffsets() map[string]map[int32]kgo.EpochOffset {
	c.mu.Lock()
	defer c.unlock()
	return c.withoutSeeds(c.Client.MarkedOffsets(), c.Client.CommittedOffsets())
}

// CommittedOffsets is kgo's.
func (c *Client) CommittedOffsets() map[string]map[int32]kgo.EpochOffset {
	c.mu.Lock()
	defer c.unlock()
	committed := make(offsets)
	for key, p := range c.partitions {
		if p.fetchedCommit != nil {
			committed.set(key.Topic, key.Partition, *p.fetchedCommit)
		}
	}
	committed.merge(c.Client.CommittedOffsets())
	return committed.orNil()
}

// CommitUncommittedOffsets is kgo's: it commits all that has been polled.
func (c *Client) CommitUncommittedOffsets(ctx context.Context) error {
	if c.member == nil {
		return c.Client.CommitUncommittedOffsets(ctx)
	}
	var failure error
	c.CommitOffsetsSync(ctx, c.UncommittedOffsets(), func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
		failure = commitError(resp, err)
	})
	return failure
}

func commitError(resp *kmsg.OffsetCommitResponse, err error) error {
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

// MarkCommitRecords is kgo's.
func (c *Client) MarkCommitRecords(records ...*kgo.Record) {
	c.mu.Lock() // a revoke must not set positions between reading the marks and writing them
	defer c.unlock()
	c.Client.MarkCommitRecords(records...)
}

// MarkCommitOffsets is kgo's.
func (c *Client) MarkCommitOffsets(marks map[string]map[int32]kgo.EpochOffset) {
	c.mu.Lock()
	defer c.unlock()
	c.Client.MarkCommitOffsets(marks)
}
