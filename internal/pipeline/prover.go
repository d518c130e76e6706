package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/internal/locate"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// mostIndexesAtOnce bounds the transaction indexes that are read in one step.
const mostIndexesAtOnce = 32

var errNeedMarkers = errors.New("the transaction indexes cannot decide")

// A prover looks ahead of a reader to learn which transactions aborted. It
// reads transaction indexes while each one is known to be whole, and otherwise
// the log itself, for markers. At the end of the tier it asks the leader.
type prover struct {
	engine *Engine
	source Source

	// aborts holds each aborted transaction whose marker is below scanned.
	// Every transaction that starts below stable is in it, or committed.
	aborts  []recordbatch.TxnEntry
	scanned int64
	stable  int64

	// open is the first offset of each producer's transaction that is open at
	// scanned. It is nil while indexes are in use.
	open map[int64]int64

	indexesAtOnce int
}

// prove tries to decide every transaction with data in [from, until). It returns
// how far it got, and the aborted ones that reach from. If that falls short, the
// error says why. from never decreases between calls.
func (p *prover) prove(ctx context.Context, from, until int64) (aborted []recordbatch.AbortedTxn, stable int64, err error) {
	if from >= p.scanned {
		p.restart(from)
	}
	for p.stable < until && err == nil {
		if p.open != nil {
			err = p.readMarkers(ctx, until)
		} else if err = p.readIndexes(ctx); errors.Is(err, errNeedMarkers) {
			p.open, err = make(map[int64]int64), nil
			p.restart(from)
		}
	}
	p.aborts = slices.DeleteFunc(p.aborts, func(a recordbatch.TxnEntry) bool { return a.LastOffset < from })
	for _, a := range p.aborts {
		aborted = append(aborted, a.AbortedTxn)
	}
	return aborted, p.stable, err
}

func (p *prover) restart(from int64) {
	p.aborts, p.scanned, p.stable = nil, from, from
	clear(p.open)
}

// readIndexes takes in the next few segments' indexes, or the end of the tier.
func (p *prover) readIndexes(ctx context.Context) error {
	p.indexesAtOnce = min(max(2*p.indexesAtOnce, 2), mostIndexesAtOnce)
	var locs []locate.Location
	for next := p.scanned; len(locs) < p.indexesAtOnce; {
		loc, err := p.source.Locate(ctx, next)
		if err != nil && len(locs) > 0 {
			break
		}
		if errors.Is(err, locate.ErrNotTiered) {
			if proved, err := p.askLeader(ctx); proved || err != nil {
				return err
			}
		}
		if err != nil {
			return errNeedMarkers
		}
		locs, next = append(locs, loc), loc.Until
	}

	indexes, errs := make([][]recordbatch.TxnEntry, len(locs)), make([]error, len(locs))
	var wg sync.WaitGroup
	for i, loc := range locs {
		if !loc.Segment.TxnIndexEmpty {
			wg.Go(func() { indexes[i], errs[i] = p.readIndex(ctx, loc) })
		}
	}
	wg.Wait()
	for i, loc := range locs {
		if errs[i] != nil && i > 0 {
			return nil // it may not be needed
		}
		if errs[i] != nil {
			return errNeedMarkers
		}
		for _, entry := range indexes[i] {
			// The rest are on a dead branch, or came with an overlapping segment.
			if entry.LastOffset >= loc.From && entry.LastOffset < loc.Until {
				p.aborts = append(p.aborts, entry)
				p.stable = max(p.stable, min(entry.LastStableOffset, entry.LastOffset+1))
			}
		}
		p.scanned = loc.Until
	}
	return nil
}

func (p *prover) readIndex(ctx context.Context, loc locate.Location) ([]recordbatch.TxnEntry, error) {
	raw, err := p.engine.readIndex(ctx, loc, remotereader.TransactionIndex)
	if err != nil {
		return nil, err
	}
	entries, err := recordbatch.ParseTxnIndex(raw)
	for _, entry := range entries {
		if entry.LastOffset < loc.Segment.StartOffset || entry.LastOffset > loc.Segment.EndOffset {
			return nil, corrupt("an abort marker lies outside its segment")
		}
	}
	return entries, err
}

// askLeader decides the transactions that cross the end of the tier.
func (p *prover) askLeader(ctx context.Context) (proved bool, err error) {
	crossing, proved, err := p.source.AbortedAcross(ctx, p.scanned)
	if err != nil {
		return false, fmt.Errorf("%w: asking the leader about offset %d: %w", ErrUndecided, p.scanned, err)
	}
	if proved {
		for _, txn := range crossing {
			p.aborts = append(p.aborts, recordbatch.TxnEntry{AbortedTxn: txn, LastOffset: leader.Unbounded})
		}
		p.stable = p.scanned
	}
	return proved, nil
}

// readMarkers takes in the next location's batches, or the end of the tier.
func (p *prover) readMarkers(ctx context.Context, until int64) error {
	loc, err := p.source.Locate(ctx, p.scanned)
	if errors.Is(err, locate.ErrNotTiered) {
		return p.readLocalMarkers(ctx, until)
	}
	if err != nil {
		return fmt.Errorf("%w: its marker is not before offset %d: %w", ErrUndecided, p.scanned, err)
	}
	// A transaction that outlasted the gate is long, and so is the next one.
	// Going on for a while saves starting another scan soon.
	extra := p.engine.Memory / 8
	stopped := false
	err = p.engine.scan(ctx, loc, func(b *batch) (bool, error) {
		err := p.note(b.Header, b.data)
		if p.stable >= until {
			extra -= int64(b.Size)
		}
		stopped = extra < 0
		return !stopped, err
	})
	if err == nil && !stopped {
		p.advance(loc.Until)
	}
	if p.stable >= until {
		return nil
	}
	return err
}

// readLocalMarkers is for the end of the tier. The leader's word is cheapest,
// but it gives none if an open transaction starts just there.
func (p *prover) readLocalMarkers(ctx context.Context, until int64) error {
	if proved, err := p.askLeader(ctx); proved || err != nil {
		return err
	}
	for p.stable < until {
		before := p.scanned
		batches, err := p.source.ReadLocal(ctx, p.scanned)
		if err == nil {
			err = recordbatch.EachBatch(batches, p.note)
		}
		if err != nil {
			return fmt.Errorf("%w: reading the leader at offset %d: %w", ErrUndecided, p.scanned, err)
		}
		if p.scanned == before {
			return fmt.Errorf("%w: it has data at offset %d and no marker before offset %d, where the log ends", ErrUndecided, p.stable, p.scanned)
		}
	}
	return nil
}

// note follows the transactions through one batch.
func (p *prover) note(h recordbatch.Header, data []byte) error {
	first, isOpen := p.open[h.ProducerID]
	switch {
	case h.Control():
		marker, err := recordbatch.ParseMarker(data)
		if err != nil {
			return err
		}
		if marker == recordbatch.AbortMarker && isOpen {
			txn := recordbatch.AbortedTxn{ProducerID: h.ProducerID, FirstOffset: first}
			p.aborts = append(p.aborts, recordbatch.TxnEntry{AbortedTxn: txn, LastOffset: h.LastOffset})
		}
		if marker != recordbatch.NoMarker {
			delete(p.open, h.ProducerID)
		}
	case h.Transactional() && !isOpen:
		p.open[h.ProducerID] = h.BaseOffset
	}
	p.advance(h.LastOffset + 1)
	return nil
}

func (p *prover) advance(offset int64) {
	p.scanned = max(p.scanned, offset)
	p.stable = p.scanned
	for _, first := range p.open {
		p.stable = min(p.stable, first)
	}
}
