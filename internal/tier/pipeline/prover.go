package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/recordbatch"
)

// freeIndexes is how many transaction indexes are read before a scan for markers is
// tried.
const freeIndexes = 64

// A prover looks ahead of a reader to learn which transactions aborted. It has two ways.
// Transaction indexes are cheap to read, but if nothing aborts they decide nothing before
// the end of the tier. Scanning the log for markers downloads it twice, but the markers
// may be near. It cannot know which will finish first, so each step uses the way that has
// cost less so far.
type prover struct {
	indexes indexScan
	markers markerScan
}

func newProver(e *Engine, source Source) prover {
	ahead := lookahead{engine: e, source: source}
	p := prover{indexScan{lookahead: ahead}, markerScan{lookahead: ahead, open: make(map[int64]int64)}}
	p.indexes.spent = -freeIndexes * p.indexes.indexCost()
	return p
}

// prove tries to decide every transaction with data in [from, until). It returns the
// aborted ones that end at or after from, and stable, the offset below which all are
// decided. If stable is less than until, the error says why. from must never decrease
// between calls.
func (p *prover) prove(ctx context.Context, from, until int64) (aborted []recordbatch.AbortedTxn, stable int64, err error) {
	p.indexes.skipTo(from, until)
	if p.markers.skipTo(from, until) {
		clear(p.markers.open)
	}
	for p.best().stable < until && err == nil {
		if p.indexes.useless || p.markers.spent < p.indexes.spent {
			if err = p.markers.step(ctx, until); err != nil && !p.indexes.useless && ctx.Err() == nil {
				p.markers.spent, err = leader.Unbounded/2, nil // use only the indexes, unless they become useless
			}
		} else if err = p.indexes.step(ctx); errors.Is(err, errNeedMarkers) {
			p.indexes.useless, err = true, nil
		}
	}
	best := p.best()
	for _, a := range best.aborts {
		aborted = append(aborted, a.AbortedTxn)
	}
	return aborted, best.stable, err
}

func (p *prover) best() *lookahead {
	if p.indexes.stable > p.markers.stable {
		return &p.indexes.lookahead
	}
	return &p.markers.lookahead
}

// A lookahead is what one kind of scan has learnt.
type lookahead struct {
	engine *Engine
	source Source

	// aborts holds each aborted transaction whose marker is below scanned.
	// Every transaction that starts below stable is in it, or committed.
	aborts  []recordbatch.TxnEntry
	scanned int64
	stable  int64

	until   int64 // what the current proof must reach
	crossed bool  // aborts has entries from the leader, whose ends are unknown

	spent int64 // the cost so far, in bytes of log or their equivalent
}

// skipTo drops the aborted transactions that ended before from. It reports whether the
// scan had to start afresh at from.
func (l *lookahead) skipTo(from, until int64) bool {
	l.until = until
	if from >= l.scanned || l.crossed && until > l.scanned {
		l.aborts, l.scanned, l.stable, l.crossed = nil, from, from, false
		return true
	}
	l.aborts = slices.DeleteFunc(l.aborts, func(a recordbatch.TxnEntry) bool { return a.LastOffset < from })
	return false
}

// askLeader decides the transactions that cross the end of the tier.
func (l *lookahead) askLeader(ctx context.Context) (proved bool, err error) {
	if l.scanned < l.until {
		return false, nil // the reader was given a segment that the locator no longer names
	}
	crossing, proved, err := l.source.AbortedAcross(ctx, l.scanned)
	if err != nil {
		return false, fmt.Errorf("%w: asking the leader about offset %d: %w", ErrUndecided, l.scanned, err)
	}
	if proved {
		for _, txn := range crossing {
			l.aborts = append(l.aborts, recordbatch.TxnEntry{AbortedTxn: txn, LastOffset: leader.Unbounded})
		}
		l.stable, l.crossed = l.scanned, true
	}
	return proved, nil
}
