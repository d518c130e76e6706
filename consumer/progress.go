package consumer

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/locate"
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

// progress is the part of a partition's state that concerns commits. It and the
// methods in this file, apart from seed, need c.mu.
type progress struct {
	// delivered is one past the last record polled, or else the start. Unlike
	// the poll position it passes no skipped offset, so commits equal kgo's.
	delivered  kgo.EpochOffset
	unreported bool
	yielding   bool // Records has yet to yield some of what it polled

	// start is where the partition began, and seeded whether the embedded client
	// has a position for it. told is that position, as far as we know.
	start, told kgo.EpochOffset
	seeded      bool
	hideStart   bool // plain kgo would have nothing to commit there

	firstRefused, lastRefused time.Time // by sow or admit

	fetchedCommit *kgo.EpochOffset // the group's, at assignment

	// reached is the offset after the last poll or seek that we know of. overruled
	// is the commit that stood when kgo last reset what it would autocommit.
	reached   int64
	overruled kgo.EpochOffset
}

// positions returns the embedded client's position in each partition that it
// still owns and that has been seeded. If a commit lands meanwhile, an entry can
// be that commit instead.
func (m *member) positions() offsets {
	front := m.c.Client
	all := make(offsets)
	uncommitted := front.UncommittedOffsets() // first: a commit moves an entry from this to the other
	all.merge(front.CommittedOffsets())
	all.merge(uncommitted)
	return all
}

// tell sets the embedded client's position in one partition.
func (m *member) tell(p *partition, at kgo.EpochOffset) {
	m.c.Client.SetOffsets(offsets{p.key.Topic: {p.key.Partition: at}})
	p.told = at
}

// sow gives the embedded client a first position. Without one it ignores marks,
// and reports too once a rebalance has begun. It may commit that position, so
// this is left until the first record wherever it can be.
func (m *member) sow(p *partition, at kgo.EpochOffset) bool {
	m.tell(p, at)
	if _, p.seeded = m.positions().get(p.key); p.seeded {
		p.start, p.delivered, p.hideStart, m.proven = at, at, true, true
		return true
	}
	if p.lastRefused = time.Now(); p.firstRefused.IsZero() {
		p.firstRefused = p.lastRefused
	}
	if !m.proven && time.Since(p.firstRefused) > seedPatience {
		m.c.notice(p.key.Topic, p.key.Partition, errProgressLost)
	}
	return false
}

// seed notes where a partition starts, and reports whether its feed may go on.
// A transact session sows at once: see dropDisowned.
func (m *member) seed(ctx context.Context, p *partition, pos kgo.EpochOffset) bool {
	try := func() bool {
		m.c.mu.Lock()
		defer m.c.unlock()
		m.followSeek(p)
		if ctx.Err() != nil || p.seeded {
			return true
		}
		if p.start, p.delivered = pos, pos; !m.transactional || m.sow(p, pos) {
			return true
		}
		if m.proven {
			m.c.drop(p)
		}
		return false
	}
	for !try() && await.Sleep(ctx, seedRetry) {
	}
	return ctx.Err() == nil
}

// admit reports whether a poll may take the front of p's queue.
func (m *member) admit(p *partition) bool {
	records := p.queue[0].records
	if len(records) == 0 {
		return true
	}
	if m.recreated(p) {
		p.lastRefused = time.Now()
		m.c.notice(p.key.Topic, p.key.Partition, locate.ErrRecreated)
		return false
	}
	return p.seeded || m.sow(p, kgo.EpochOffset{Epoch: -1, Offset: records[0].Offset})
}

// recreated reports whether p belongs to a later topic of a name that we have
// polled. kgo refuses to commit that until it is purged, as a regex does itself.
func (m *member) recreated(p *partition) bool {
	id := p.view.Partition.TopicID
	first, seen := m.topicIDs[p.key.Topic]
	if !seen && !m.c.regex {
		m.topicIDs[p.key.Topic] = id
	}
	return seen && id != first
}

// advanced notes that the caller is being given p's records up to p.delivered.
func (m *member) advanced(p *partition) {
	if p.reached = p.delivered.Offset; p.seeded && !p.unreported {
		p.unreported, m.pending[p] = true, true
		if m.transactional {
			m.inTxn[p] = true
		}
	}
}

// pollStarts makes the previous poll committable.
func (m *member) pollStarts() {
	if m.c.mode == commitDefault {
		m.followSeeks()
		m.overrule(maps.Values(m.c.partitions))
		m.reportPending()
	}
}

// pollEnds makes this poll committable, in the modes where kgo does.
func (m *member) pollEnds() {
	if m.c.mode == commitGreedy {
		m.overrule(maps.Keys(m.pending))
	}
	if m.c.mode == commitGreedy || m.c.mode == commitManual {
		m.reportPending()
	}
}

func (m *member) overrule(partitions iter.Seq[*partition]) {
	committed := offsets(m.c.Client.CommittedOffsets())
	for p := range partitions {
		p.overruled, _ = committed.get(p.key)
	}
}

func (m *member) reportPending() { m.report(slices.Collect(maps.Keys(m.pending))) }

// report tells the embedded client what has been delivered. franz-go does not
// promise that this works, so it is checked now and then.
func (m *member) report(partitions []*partition) {
	reported := make(offsets)
	for _, p := range partitions {
		if delete(m.pending, p); p.unreported {
			reported.set(p.key.Topic, p.key.Partition, p.delivered)
			p.told, p.unreported = p.delivered, false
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
		if !ok || got.Offset >= want.Offset || !owned && m.transactional {
			continue
		}
		p.told = got // it is no seek
		// With a regex, kgo purges a deleted topic before it revokes it.
		if slices.Contains(m.c.Client.GetConsumeTopics(), p.key.Topic) {
			m.verified = time.Time{}
			m.c.notice(p.key.Topic, p.key.Partition, errProgressLost)
		}
	}
}

// followSeeks moves each partition whose position in the embedded client is not
// what we left there: by SetOffsets on a callback's client, or by an abort.
func (m *member) followSeeks() {
	positions := m.positions()
	for key, p := range m.c.partitions {
		if at, ok := positions.get(key); ok && at != p.told {
			m.followSeek(p)
		}
	}
}

func (m *member) followSeek(p *partition) {
	at, ok := m.positions().get(p.key)
	if !ok || at == p.told {
		return
	}
	if again, _ := m.positions().get(p.key); again != at {
		return // a commit landed
	}
	if at != p.delivered || !p.seeded {
		p.seek(at)
		p.delivered, p.unreported = at, false
	}
	if !p.seeded {
		p.start, p.seeded = at, true
	}
	p.told, p.reached = at, at.Offset
	m.overrule(slices.Values([]*partition{p}))
}

// catchUp moves the embedded client's positions up to the commits made since they
// were set. Committing the positions would otherwise undo those.
func (m *member) catchUp() {
	committed := offsets(m.c.Client.CommittedOffsets())
	for key, p := range m.c.partitions {
		commit, ok := committed.get(key)
		if !ok || !p.told.Less(commit) || commit == p.overruled || p.delivered.Offset < p.reached {
			continue
		}
		if p.unreported || m.c.revoked == nil { // a user's callback gets the poll position, wherever it is
			m.tell(p, commit)
			if m.c.mode == commitDefault { // the next poll reports the position again
				p.unreported, m.pending[p] = true, true
			}
		}
	}
}
