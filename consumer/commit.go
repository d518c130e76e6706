package consumer

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type commitFunc = func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error)

// commitCallback returns the user's kgo.AutoCommitCallback, or kgo's default.
func (c *Client) commitCallback() commitFunc {
	if c.onCommit != nil {
		return c.onCommit
	}
	callback, _ := c.OptValue(kgo.AutoCommitCallback).(commitFunc)
	return callback
}

// committable returns the group partitions that are ours to commit, which those
// being revoked still are. The caller holds c.mu, as for the next two.
func (c *Client) committable() []*partition {
	if c.member == nil {
		return nil
	}
	return slices.AppendSeq(slices.Clone(c.member.leaving), maps.Values(c.partitions))
}

func (c *Client) commits() offsets {
	commits := make(offsets)
	for _, p := range c.committable() {
		if p.fetchedCommit != nil {
			commits.set(p.key.Topic, p.key.Partition, *p.fetchedCommit)
		}
	}
	commits.merge(c.Client.CommittedOffsets())
	return commits
}

// news removes the positions that are committed, or that only sowing put there.
func (c *Client) news(positions offsets) offsets {
	commits := c.commits()
	for _, p := range c.committable() {
		at, _ := positions.get(p.key)
		if commit, ok := commits.get(p.key); ok && at == commit || !ok && p.hideStart && at == p.start {
			positions.remove(p.key)
		}
	}
	return positions.orNil()
}

// UncommittedOffsets is kgo's: what has been polled and not committed.
func (c *Client) UncommittedOffsets() map[string]map[int32]kgo.EpochOffset {
	c.mu.Lock()
	defer c.unlock()
	if c.member == nil {
		return nil
	}
	c.member.dropDisowned()
	c.member.followSeeks()
	positions := make(offsets)
	positions.merge(c.Client.UncommittedOffsets())
	for _, p := range c.committable() {
		if p.seeded {
			positions.set(p.key.Topic, p.key.Partition, p.delivered)
		}
	}
	return c.news(positions)
}

// MarkedOffsets is kgo's.
func (c *Client) MarkedOffsets() map[string]map[int32]kgo.EpochOffset {
	c.mu.Lock()
	defer c.unlock()
	return c.news(c.Client.MarkedOffsets())
}

// CommittedOffsets is kgo's.
func (c *Client) CommittedOffsets() map[string]map[int32]kgo.EpochOffset {
	c.mu.Lock()
	defer c.unlock()
	return c.commits().orNil()
}

// CommitUncommittedOffsets is kgo's: it commits all that has been polled.
func (c *Client) CommitUncommittedOffsets(ctx context.Context) error {
	if c.member == nil {
		return c.Client.CommitUncommittedOffsets(ctx)
	}
	return c.commit(ctx, c.UncommittedOffsets())
}

// CommitMarkedOffsets is kgo's.
func (c *Client) CommitMarkedOffsets(ctx context.Context) error {
	if c.mode != commitMarks {
		return nil
	}
	return c.commit(ctx, c.MarkedOffsets())
}

// CommitRecords is kgo's.
func (c *Client) CommitRecords(ctx context.Context, records ...*kgo.Record) error {
	after := make(offsets)
	for _, r := range records {
		next := kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
		if at, ok := after[r.Topic][r.Partition]; !ok || at.Less(next) {
			after.set(r.Topic, r.Partition, next)
		}
	}
	return c.commit(ctx, after)
}

// CommitOffsets is kgo's.
func (c *Client) CommitOffsets(ctx context.Context, positions map[string]map[int32]kgo.EpochOffset,
	onDone func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error),
) {
	c.reinstate(positions)
	c.Client.CommitOffsets(ctx, positions, onDone)
}

// CommitOffsetsSync is kgo's.
func (c *Client) CommitOffsetsSync(ctx context.Context, positions map[string]map[int32]kgo.EpochOffset,
	onDone func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error),
) {
	c.reinstate(positions)
	c.Client.CommitOffsetsSync(ctx, positions, onDone)
}

// reinstate lets an overruled commit count again if it is being repeated.
func (c *Client) reinstate(positions offsets) {
	if c.member == nil {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	c.member.followSeeks()
	for key, p := range c.partitions {
		if at, ok := positions.get(key); ok && at == p.overruled {
			p.overruled = kgo.EpochOffset{}
		}
	}
}

func (c *Client) commit(ctx context.Context, positions offsets) (failure error) {
	c.CommitOffsetsSync(ctx, positions, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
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
