package consumer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
)

// Records polls for the caller, yielding each record, and each error with a nil
// record. It ends without an error at [ErrDone], and after yielding one if ctx
// ends or the client is closed. After other errors it goes on if the loop does.
//
// A record counts as polled once it is yielded, so no commit passes one that was
// not, leaving the loop early loses nothing, and a seek or a revoke takes effect
// at the next record. With [ReuseBuffers], a record is valid for one iteration.
// With BlockRebalanceOnPoll, rebalances are allowed between polls.
func (c *Client) Records(ctx context.Context) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		for c.yieldPoll(ctx, yield) {
		}
	}
}

// yieldPoll yields one poll, and reports whether the loop goes on.
func (c *Client) yieldPoll(ctx context.Context, yield func(*kgo.Record, error) bool) bool {
	w := &poller{limit: math.MaxInt, stepwise: true, turns: make(map[leader.Key]*turn)}
	fetches := c.poll(ctx, w)
	defer c.AllowRebalance()
	defer c.Release(fetches)
	defer c.endTurns(w.turns)

	err := fetches.Err0()
	if errors.Is(err, ErrDone) {
		return false
	}
	more := true
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		t := w.turns[leader.Key{Topic: p.Topic, Partition: p.Partition}]
		for _, r := range p.Records {
			if !more || !t.step(r) {
				break
			}
			more = yield(r, nil)
		}
		if p.Err != nil && more {
			more = yield(nil, located(p))
		} else if p.Err != nil {
			c.mu.Lock()
			c.notices = append(c.notices, errFetch(p.Topic, p.Partition, p.Err))
			c.unlock()
		}
	})
	return more && !fetches.IsClientClosed() && (ctx.Err() == nil || !errors.Is(err, ctx.Err()))
}

// located returns a fetch's error, with the topic and partition in its text.
func located(p kgo.FetchTopicPartition) error {
	_, isStorage := errors.AsType[*StorageError](p.Err)
	_, isLost := errors.AsType[*LostError](p.Err)
	switch {
	case p.Topic == "" || isStorage || isLost:
		return p.Err
	case p.Partition < 0:
		return fmt.Errorf("topic %q: %w", p.Topic, p.Err)
	}
	return fmt.Errorf("%s-%d: %w", p.Topic, p.Partition, p.Err)
}

// A turn is one partition's records in a poll of Records. No other poll is
// served from the partition meanwhile.
type turn struct {
	p        *partition
	from, to kgo.EpochOffset // what has yet to be yielded
	at       kgo.EpochOffset // p.delivered, unless there has been a seek
}

// beginTurn takes back the delivery of what a poll has just taken. The caller
// holds c.mu.
func beginTurn(p *partition, first *kgo.Record, before kgo.EpochOffset) *turn {
	t := &turn{p: p, from: kgo.EpochOffset{Epoch: -1, Offset: first.Offset}, to: p.delivered, at: before}
	if before.Offset == first.Offset {
		t.from = before
	}
	p.delivered, p.yielding = before, true
	return t
}

// stands reports whether the partition is still ours, and where the turn left it.
func (t *turn) stands() bool {
	p := t.p
	return p.c.partitions[p.key] == p && p.delivered == t.at && p.want == nil && p.pos.Offset >= t.to.Offset
}

// step delivers r, unless the turn has been overtaken.
func (t *turn) step(r *kgo.Record) bool {
	p, c := t.p, t.p.c
	c.mu.Lock()
	defer c.unlock()
	if !t.stands() {
		return false
	}
	t.at = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
	t.from, p.delivered = t.at, t.at
	if c.member != nil {
		c.member.advanced(p)
	}
	return true
}

// endTurns moves the partitions back to the records that were not yielded.
func (c *Client) endTurns(turns map[leader.Key]*turn) {
	c.mu.Lock()
	defer c.unlock()
	if c.member != nil {
		c.member.followSeeks()
	}
	for _, t := range turns {
		if t.p.yielding = false; t.stands() && t.from != t.to {
			t.p.seek(t.from)
		}
	}
	if c.member != nil {
		c.member.pollEnds()
	}
	c.wake()
}
