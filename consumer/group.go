package consumer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/remotereader"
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
	proven   bool                // a seed has taken effect
	leaving  []*partition        // dropped, while the revoke callback runs
	stale    offsets             // positions that outlived their partitions in the embedded client
	inTxn    map[*partition]bool // polled in this transaction
	tainted  bool                // one of those has been taken away
	topicIDs map[string]remotereader.UUID
	finale
}

func newMember(c *Client) *member {
	return &member{
		c: c, constructed: make(chan struct{}), stale: make(offsets), topicIDs: make(map[string]remotereader.UUID),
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
	c := m.c
	c.mu.Lock()
	m.abandon(m.owned(assigned))
	c.unlock()
	if c.assigned != nil {
		c.assigned(ctx, cl, assigned)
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
	positions := m.positions()
	for topic, partitions := range fetched {
		for index, offset := range partitions {
			m.take(leader.Key{Topic: topic, Partition: index}, offset, commits, positions)
		}
	}
	return map[string]map[int32]kgo.Offset{}, nil
}

// take starts a partition at offset, or where OnPartitionsAssigned sought.
func (m *member) take(key leader.Key, offset kgo.Offset, commits, positions offsets) {
	commit, committed := commits.get(key)
	at, known := positions.get(key)
	stale, isStale := m.stale.get(key)
	m.stale.remove(key)
	if old := m.c.partitions[key]; old != nil && old.seeded && old.want == nil { // kgo is starting it again
		stale, isStale = old.told, true
	}
	want := describe(offset)
	sought := known && (!isStale || at != stale)
	if sought {
		want = exactly(at)
	}
	resumes := committed && want.kind == atExact && want.at == commit.Offset

	p := m.c.assign(key, want, committed || sought)
	if p.told = at; !known {
		p.told = kgo.EpochOffset{Epoch: -1, Offset: -1}
	}
	if committed && (sought || resumes) {
		p.fetchedCommit = &commit
	}
	switch {
	case sought:
		p.start, p.delivered, p.seeded = at, at, true
	case resumes:
		m.sow(p, commit)
	}
}

func (m *member) onRevoked(ctx context.Context, cl *kgo.Client, revoked map[string][]int32) {
	<-m.constructed
	c := m.c
	c.mu.Lock()
	m.followSeeks()
	m.leaving = m.owned(revoked)
	m.prepareForCommit()
	for _, p := range m.leaving {
		c.drop(p)
	}
	for topic := range revoked {
		delete(m.stale, topic)
	}
	uncommitted := cl.UncommittedOffsets()
	if c.mode == commitMarks {
		uncommitted = cl.MarkedOffsets()
	}
	uncommitted = c.news(uncommitted)
	c.unlock()

	switch {
	case c.revoked != nil:
		c.revoked(ctx, cl, revoked)
	case c.mode != commitManual: // what kgo's default callback would have done
		cl.CommitOffsetsSync(cl.Context(), uncommitted, c.commitCallback())
	}

	c.mu.Lock()
	defer c.unlock()
	m.leaving = nil
}

// prepareForCommit makes CommitUncommittedOffsets right on the embedded client,
// which is the one that the user's callback gets. The caller holds c.mu.
func (m *member) prepareForCommit() {
	c := m.c
	switch {
	case c.mode == commitManual || c.mode == commitGreedy:
		if m.reportPending(); c.revoked == nil && c.mode == commitGreedy { // a Records loop has some pending
			m.catchUp()
		}
	case c.mode == commitDefault:
		if m.catchUp(); c.revoked != nil {
			m.report(m.leaving)
		}
	case c.revoked != nil:
		marks := make(offsets)
		marks.merge(c.Client.CommittedOffsets())
		marks.merge(c.Client.MarkedOffsets())
		for key, p := range c.partitions {
			if mark, ok := marks.get(key); ok && mark != p.told {
				m.tell(p, mark)
			}
		}
	}
}

func (m *member) onLost(ctx context.Context, cl *kgo.Client, lost map[string][]int32) {
	<-m.constructed
	c := m.c
	c.mu.Lock()
	for _, p := range c.partitions { // kgo forgets them all, named or not
		c.drop(p)
	}
	clear(m.stale)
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

// abandon drops partitions of which the embedded client may keep a position,
// which must not pass for a seek when they come back. The caller holds c.mu.
func (m *member) abandon(partitions []*partition) {
	positions := m.positions()
	for _, p := range partitions {
		if at, ok := positions.get(p.key); ok {
			m.stale.set(p.key.Topic, p.key.Partition, at)
		}
		m.c.drop(p)
	}
}

// forget is called for each partition that is dropped. The caller holds c.mu.
func (m *member) forget(p *partition) {
	delete(m.pending, p)
	m.tainted = m.tainted || m.inTxn[p]
}
