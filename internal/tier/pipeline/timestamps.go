package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/recordbatch"
)

// A TimestampVisitor is shown one record's timestamp and the bytes of its key
// and value. It returns false once it has seen enough.
type TimestampVisitor func(stamp time.Time, bytes int) (more bool)

var errSeenEnough = errors.New("the visitor has seen enough")

// TieredTimestamps shows visit the records from an offset on, aborted ones
// included and markers left out. It returns nil once visit has seen enough.
// Otherwise it returns the offset that it reached, with locate.ErrNotTiered if
// the tier ends there.
func (e *Engine) TieredTimestamps(ctx context.Context, source Source, from int64, visit TimestampVisitor) (int64, error) {
	for {
		loc, err := source.Locate(ctx, from)
		if err != nil {
			return from, err
		}
		err = e.scan(ctx, loc, func(b *batch) (bool, error) {
			err := e.visitTimestamps(ctx, b.Header, b.data, from, loc.Until, visit)
			if err == nil {
				from = b.LastOffset + 1
			}
			return true, err
		})
		if errors.Is(err, errSeenEnough) {
			return from, nil
		}
		if err != nil {
			return from, err
		}
		from = loc.Until
	}
}

// BrokerTimestamps is TieredTimestamps for the offsets [from, until), fetched from
// the leader. It returns nil at until too.
func (e *Engine) BrokerTimestamps(ctx context.Context, source Source, from, until int64, visit TimestampVisitor) error {
	for before := int64(-1); before < from && from < until; {
		before = from
		batches, err := source.ReadLocal(ctx, from)
		if err == nil {
			err = framing.Each(batches, func(h recordbatch.Header, data []byte) error {
				defer func() { from = max(from, h.LastOffset+1) }()
				return e.visitTimestamps(ctx, h, data, from, until, visit)
			})
		}
		if errors.Is(err, errSeenEnough) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) visitTimestamps(ctx context.Context, h recordbatch.Header, data []byte, from, until int64, visit TimestampVisitor) error {
	if h.Control() {
		return nil // a marker has the broker's time, whatever the producer stamped
	}
	// Holding a core also bounds how many batches are inflated at once.
	if err := e.cores.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.cores.Release(1)
	var slab logformat.Slab
	decoder := logformat.Decoder{Decompressor: e.Decompressor}
	if err := decoder.Decode(&slab, data, from, until); err != nil {
		return err
	}
	for _, r := range slab.Records {
		if r.Timestamp.UnixMilli() >= 0 && !visit(r.Timestamp, len(r.Key)+len(r.Value)) {
			return errSeenEnough
		}
	}
	return nil
}
