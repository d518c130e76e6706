package consumer

import (
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/leader"
)

// This file follows seeks in a group, which the user can also make on the
// embedded client. The member's methods here need c.mu.

// A seekCounter is the embedded client's logger. The line that kgo logs for a
// SetOffsets that moves a partition is the only notice that it gives of one, so
// counting those lines spares polls from comparing every position. They are kept
// from the user's logger, since mirroring causes one in each poll.
type seekCounter struct {
	user  kgo.Logger // may be nil
	count atomic.Int64
}

func (l *seekCounter) Level() kgo.LogLevel {
	if l.user == nil {
		return kgo.LogLevelInfo
	}
	return max(l.user.Level(), kgo.LogLevelInfo)
}

func (l *seekCounter) Log(level kgo.LogLevel, msg string, keyvals ...any) {
	switch {
	case msg == "assigning partitions" && slices.Contains(keyvals[:min(2, len(keyvals))], "from manual SetOffsets"):
		l.count.Add(1)
	case l.user != nil && l.user.Level() >= level:
		l.user.Log(level, msg, keyvals...)
	}
}

// setEmbeddedOffsets calls SetOffsets on the embedded client without that passing
// for the user's seek, and reports whether kgo logged the change. If it did not,
// the next poll compares the positions, so a franz-go that logs nothing is only slower.
func (m *member) setEmbeddedOffsets(positions offsets) (logged bool) {
	before := m.seeks.count.Load()
	m.c.Client.SetOffsets(positions)
	m.knownSeeks++
	return m.seeks.count.Load() == before+1
}

// followSeeks applies the seeks made on the embedded client. It costs nothing
// unless there may have been one.
func (m *member) followSeeks() {
	if m.seeks.count.Load() != m.knownSeeks || m.endingTxn {
		m.reconcile()
	}
}

// reconcile takes in all that has changed in the embedded client without us: its
// commits, positions moved by SetOffsets or an abort, and partitions that it gave up.
func (m *member) reconcile() {
	m.knownSeeks = m.seeks.count.Load()
	m.followEmbeddedCommits()
	positions := m.embeddedPositions()
	m.dropDisowned(positions)
	for key := range m.abandoned {
		if _, ok := positions.get(key); !ok {
			delete(m.abandoned, key)
		}
	}
	var again offsets
	for p := range m.assigned() {
		at, ok := positions.get(p.key)
		if !ok || at == p.mirrored {
			continue
		}
		if again == nil {
			again = m.embeddedPositions()
		}
		if second, _ := again.get(p.key); second != at {
			m.knownSeeks = -1 // it was a commit that landed meanwhile, or another seek
			continue
		}
		if at != p.delivered || !p.hasPosition {
			p.seek(at)
		}
		if !p.hasPosition {
			p.start, p.hasPosition = at, true
		}
		p.mirrored = at
		m.sought(p, at)
	}
}

// setOffsets is Client.SetOffsets in a group.
func (m *member) setOffsets(positions offsets) {
	m.reconcile()
	m.c.Client.SetOffsets(positions)
	for topic, partitions := range positions {
		for index, to := range partitions {
			if p := m.c.partitions[leader.Key{Topic: topic, Partition: index}]; p != nil && to.Offset >= 0 {
				p.seek(to)
				p.implicitStart = false
				m.sought(p, to)
			}
		}
	}
	m.reconcile()
}

// sought notes that p has been moved. As in kgo, the new position is committable at once.
func (m *member) sought(p *partition, to kgo.EpochOffset) {
	m.moves++
	p.delivered, p.committable, p.unmirrored, p.soughtAt = to, to, false, m.moves
}
