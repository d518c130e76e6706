package consumer

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/remotereader"
)

// A GroupTransactSession is kgo's, over a [Client]: it consumes, transforms and
// produces exactly once, aborting a transaction that a rebalance interrupts.
type GroupTransactSession struct {
	client  *Client
	session *kgo.GroupTransactSession
}

// NewGroupTransactSession is kgo.NewGroupTransactSession with a reader of the
// cluster's bucket.
func NewGroupTransactSession(reader remotereader.RemoteStorageReader, opts ...kgo.Opt) (*GroupTransactSession, error) {
	c, err := configure(reader, opts)
	if err != nil {
		return nil, err
	}
	if c.member == nil {
		return nil, errors.New("a GroupTransactSession needs kgo.ConsumerGroup")
	}
	c.member.transactional = true
	s := &GroupTransactSession{client: c}
	err = c.connect(opts, func(opts ...kgo.Opt) (_ *kgo.Client, err error) {
		if s.session, err = kgo.NewGroupTransactSession(opts...); err != nil {
			return nil, err
		}
		return s.session.Client(), nil
	})
	if err != nil {
		return nil, err
	}
	c.begin()
	return s, nil
}

// End is kgo's: it commits or aborts what was produced and polled since Begin.
// After an abort, polls resume from the last commit.
func (s *GroupTransactSession) End(ctx context.Context, commit kgo.TransactionEndTry) (committed bool, err error) {
	c, m := s.client, s.client.member
	if commit {
		// Flushing first leaves no wait between the check below and kgo's own.
		if err := c.Flush(ctx); err != nil {
			return false, err
		}
	}
	c.mu.Lock()
	m.dropDisowned()
	m.followSeeks()
	m.reportPending() // of a Records loop
	if m.tainted {
		commit = kgo.TryAbort
	}
	c.unlock()

	committed, err = s.session.End(ctx, commit)

	// kgo has rewound its own positions if it aborted: follow them.
	c.mu.Lock()
	defer c.unlock()
	m.dropDisowned()
	m.followSeeks()
	if !committed && ctx.Err() == nil {
		m.rewindUncommitted()
	}
	if err == nil {
		clear(m.inTxn)
		m.tainted = false
	}
	return committed, err
}

// rewindUncommitted returns to its start each partition that this member has not
// committed. kgo goes back to the first position that it was told, which a report
// that raced with a rebalance can have set. The caller holds c.mu.
func (m *member) rewindUncommitted() {
	committed := offsets(m.c.Client.CommittedOffsets())
	for key, p := range m.c.partitions {
		if _, ok := committed.get(key); !ok && p.seeded && p.delivered != p.start {
			m.tell(p, p.start)
			p.seek(p.start)
			p.delivered = p.start
		}
	}
}

// dropDisowned drops the partitions whose revoke the session kept from us: kgo
// forgets a partition's position when it loses it. The caller holds c.mu.
func (m *member) dropDisowned() {
	if !m.transactional {
		return
	}
	positions := m.positions()
	for key, p := range m.c.partitions {
		if _, owned := positions.get(key); p.seeded && !owned {
			m.c.drop(p)
		}
	}
}

// Client returns the session's client.
func (s *GroupTransactSession) Client() *Client { return s.client }

// Begin is kgo's.
func (s *GroupTransactSession) Begin() error { return s.session.Begin() }

// PollFetches is [Client.PollFetches].
func (s *GroupTransactSession) PollFetches(ctx context.Context) kgo.Fetches {
	return s.client.PollFetches(ctx)
}

// PollRecords is [Client.PollRecords].
func (s *GroupTransactSession) PollRecords(ctx context.Context, limit int) kgo.Fetches {
	return s.client.PollRecords(ctx, limit)
}

// Produce is kgo's.
func (s *GroupTransactSession) Produce(ctx context.Context, r *kgo.Record, promise func(*kgo.Record, error)) {
	s.session.Produce(ctx, r, promise)
}

// TryProduce is kgo's.
func (s *GroupTransactSession) TryProduce(ctx context.Context, r *kgo.Record, promise func(*kgo.Record, error)) {
	s.session.TryProduce(ctx, r, promise)
}

// ProduceSync is kgo's.
func (s *GroupTransactSession) ProduceSync(ctx context.Context, records ...*kgo.Record) kgo.ProduceResults {
	return s.session.ProduceSync(ctx, records...)
}

// AllowRebalance is [Client.AllowRebalance].
func (s *GroupTransactSession) AllowRebalance() { s.client.AllowRebalance() }

// Close is [Client.Close].
func (s *GroupTransactSession) Close() { s.client.Close() }

// CloseAllowingRebalance is [Client.CloseAllowingRebalance].
func (s *GroupTransactSession) CloseAllowingRebalance() { s.client.CloseAllowingRebalance() }
