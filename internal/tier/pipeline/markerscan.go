package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/recordbatch"
)

// A markerScan reads the log itself, and follows each transaction to its marker.
type markerScan struct {
	lookahead

	// open is the first offset of each producer's transaction that is open at scanned.
	open map[int64]int64
}

// step takes in the next location's batches, or the end of the tier.
func (p *markerScan) step(ctx context.Context, until int64) error {
	loc, err := p.source.Locate(ctx, p.scanned)
	// Only the end of the tier aborts open transactions. A hole may hide a commit marker.
	if p.engine.AbortUndecided && errors.Is(err, locate.ErrNotTiered) && len(p.open) > 0 {
		p.abortOpen()
		return nil
	}
	if errors.Is(err, locate.ErrNotTiered) {
		return p.readLocalMarkers(ctx, until)
	}
	if err != nil {
		return fmt.Errorf("%w: its marker is not before offset %d: %w", ErrUndecided, p.scanned, err)
	}
	// The transaction was too long for the gate to hold, and the next one probably is
	// too. Scanning a little further saves starting another scan soon.
	extra := p.engine.Memory / 8
	stopped := false
	err = p.engine.scan(ctx, loc, func(b *batch) (bool, error) {
		err := p.note(b.Header, b.data)
		p.spent += int64(b.Size)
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

// abortOpen takes the transactions that are open at scanned to have aborted there.
func (p *markerScan) abortOpen() {
	for producer, first := range p.open {
		txn := recordbatch.AbortedTxn{ProducerID: producer, FirstOffset: first}
		p.aborts = append(p.aborts, recordbatch.TxnEntry{AbortedTxn: txn, LastOffset: p.scanned})
	}
	clear(p.open)
	p.stable = p.scanned
}

// readLocalMarkers decides the transactions that are open at the end of the tier. It
// first asks the leader for its list of aborted ones, which is cheapest. The leader gives
// none if an open transaction starts at that very offset, so it then fetches the log
// itself.
func (p *markerScan) readLocalMarkers(ctx context.Context, until int64) error {
	if proved, err := p.askLeader(ctx); proved || err != nil {
		return err
	}
	for p.stable < until {
		before := p.scanned
		batches, err := p.source.ReadLocal(ctx, p.scanned)
		if err == nil {
			err = framing.Each(batches, p.note)
		}
		if err != nil {
			return fmt.Errorf("%w: reading the leader at offset %d: %w", ErrUndecided, p.scanned, err)
		}
		if p.scanned == before {
			return fmt.Errorf("%w: it has data at offset %d and no marker before offset %d, where the log ends", ErrOpenAtEnd, p.stable, p.scanned)
		}
	}
	return nil
}

// note follows the transactions through one batch.
func (p *markerScan) note(h recordbatch.Header, data []byte) error {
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

func (p *markerScan) advance(offset int64) {
	p.scanned = max(p.scanned, offset)
	p.stable = p.scanned
	for _, first := range p.open {
		p.stable = min(p.stable, first)
	}
}
