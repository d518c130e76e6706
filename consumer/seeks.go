package consumer

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/leader"
)

// This file follows seeks in a group, which the user can also make on the
// embedded client. The member's methods here need c.mu.

// setEmbeddedOffsets calls SetOffsets on the embedded client without that passing
// for the user's seek, and reports whether kgo logged the change. If it did not,
// the next poll compares the positions, so a franz-go that logs nothing is only slower.
func (m *member) setEmbeddedOffsets(positions offsets) (logged bool) {
	before := m.seeks.Count()
	m.c.Client.SetOffsets(positions)
	m.knownSeeks++
	return m.seeks.Count() == before+1
}

// followSeeks applies the seeks made on the embedded client. It costs nothing
// unless there may have been one.
func (m *member) followSeeks() {
	if m.seeks.Count() != m.knownSeeks || m.endingTxn {
		m.reconcile()
	}
}

// reconcile takes in all that has changed in the embedded client without us: its
// commits, positions moved by SetOffsets or an abort, and partitions that it gave up.
func (m *member) reconcile() {
	m.knownSeeks = m.seeks.Count()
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
