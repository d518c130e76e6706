package consumer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
)

// A member ties the subscription state to the embedded client's group. That
// client is assigned partitions and commits them as usual; it never fetches,
// because our AdjustFetchOffsetsFn gives it no offset to fetch from.
type member struct {
	c             *Client
	transactional bool
	constructed   chan struct{} // callbacks can come before the constructor returns

	// These are guarded by c.mu.
	pending  map[*partition]bool // polled, and not yet reported
	verified time.Time           // when a report was last seen to take effect
	inTxn    map[*partition]bool // polled in this transaction
	tainted  bool                // one of those has been taken away
	finale
}

func newMember(c *Client) *member {
	return &member{
		c: c, constructed: make(chan struct{}),
		pending: make(map[*partition]bool), inTxn: make(map[*partition]bool),
	}
}

func (m *member) options() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.AdjustFetchOffsetsFn(m.adjust), kgo.OnPartitionsRevoked(m.onRevoked), kgo.OnPartitionsLost(m.onLost),
	}
	if m.transactional {
		opts = append(opts, kgo.OnPartitionsAssigned(m.onAssigned))
	}
	if m.c.logger != nil {
		opts = append(opts, kgo.WithLogger(quietLogger{m.c.logger}))
	}
	return opts
}

// onAssigned clears state that a revoke should have: a transact session keeps
// every revoke after the first from us, until the transaction ends.
func (m *member) onAssigned(ctx context.Context, cl *kgo.Client, assigned map[string][]int32) {
	<-m.constructed
	m.release(assigned)
	if m.c.assigned != nil {
		m.c.assigned(ctx, cl, assigned)
	}
}

// adjust takes over the partitions that kgo is about to fetch.
func (m *member) adjust(ctx context.Context, fetched map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	<-m.constructed
	c := m.c
	commits := make(offsets)
	for topic, partitions := range fetched {
		for index, offset := range partitions {
			if offset != c.start {
				commits.set(topic, index, offset.EpochOffset())
			}
		}
	}
	if c.adjust != nil {
		var err error
		if fetched, err = c.adjust(ctx, fetched); err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.unlock()
	sought := offsets(c.Client.UncommittedOffsets()) // by OnPartitionsAssigned
	for topic, partitions := range fetched {
		for index, offset := range partitions {
			key, want := leader.Key{Topic: topic, Partition: index}, describe(offset)
			commit, committed := commits.get(key)
			to, moved := sought.get(key)
			if moved {
				want = exactly(to)
			}
			p := c.assign(key, want, committed || moved)
			if committed {
				p.fetchedCommit = &commit
			}
		}
	}
	return map[string]map[int32]kgo.Offset{}, nil
}

func (m *member) onRevoked(ctx context.Context, cl *kgo.Client, revoked map[string][]int32) {
	<-m.constructed
	c := m.c
	if c.revoked != nil {
		m.prepareForCommit(revoked)
	}
	m.release(revoked)
	switch {
	case c.revoked != nil:
		c.revoked(ctx, cl, revoked)
	case c.mode != commitManual:
		// What kgo's default callback would have done.
		uncommitted := cl.UncommittedOffsets()
		if c.mode == commitMarks {
			uncommitted = cl.MarkedOffsets()
		}
		cl.CommitOffsetsSync(cl.Context(), uncommitted, c.commitCallback())
	}
}

// prepareForCommit makes CommitUncommittedOffsets right on the embedded client,
// which is the one that the user's callback gets.
func (m *member) prepareForCommit(revoked map[string][]int32) {
	c := m.c
	c.mu.Lock()
	defer c.unlock()
	switch c.mode {
	case commitDefault:
		m.report(m.owned(revoked))
		m.releaseLocked(revoked) // before another poll can take more
	case commitMarks:
		marks := offsets(c.Client.CommittedOffsets())
		if marks == nil {
			marks = make(offsets)
		}
		marks.merge(c.Client.MarkedOffsets())
		c.Client.SetOffsets(marks)
	}
}

func (m *member) onLost(ctx context.Context, cl *kgo.Client, lost map[string][]int32) {
	<-m.constructed
	c := m.c
	c.mu.Lock()
	for _, p := range c.partitions { // kgo forgets them all, named or not
		c.drop(p)
	}
	c.unlock()
	switch {
	case c.lost != nil:
		c.lost(ctx, cl, lost)
	case c.revoked != nil && m.transactional:
		c.revoked(ctx, cl, lost)
	}
}

func (m *member) owned(named map[string][]int32) (owned []*partition) {
	for topic, indexes := range named {
		for _, index := range indexes {
			if p := m.c.partitions[leader.Key{Topic: topic, Partition: index}]; p != nil {
				owned = append(owned, p)
			}
		}
	}
	return owned
}

func (m *member) release(named map[string][]int32) {
	m.c.mu.Lock()
	defer m.c.unlock()
	m.releaseLocked(named)
}

func (m *member) releaseLocked(named map[string][]int32) {
	for _, p := range m.owned(named) {
		m.c.drop(p)
	}
}

// forget is called for each partition that is dropped. The caller holds c.mu.
func (m *member) forget(p *partition) {
	delete(m.pending, p)
	m.tainted = m.tainted || m.inTxn[p]
}
