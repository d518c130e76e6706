package scan

import (
	"errors"
	"iter"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/recordbatch"
)

// largeBatch is the memory from which a decoded batch counts as large.
const largeBatch = 16 << 20

// A Batch is one batch of a raw read.
type Batch struct {
	recordbatch.Header

	// Data is the batch as it is stored, with its CRC checked. It must not be changed.
	Data []byte

	// Aborted is set, under read_committed, on the data and the marker of a transaction that aborted.
	Aborted bool

	// Cut says that Data cannot stand for the wanted records. The range's ends or its window may
	// leave some out, or it has magic 0 or 1, or it is several small uncompressed batches under
	// one Header, which are faster to decode together.
	Cut bool

	// Records decodes those that are wanted, which for a marker or an aborted batch is none. It
	// does not allocate: it and its result are valid only until the next batch is yielded.
	Records func() ([]*kgo.Record, error)
}

// A DecodeError is for a batch that has the right CRC, but malformed records. The stream's
// position has passed it.
type DecodeError struct{ error }

func (e *DecodeError) Unwrap() error { return e.error }

// A decoding is one pass over a raw chunk.
type decoding struct {
	*Chunk
	decoder     logformat.Decoder
	slab        logformat.Slab
	beforeLarge func() error

	batch     Batch
	delivered Delivered // from that batch
	outside   int64     // its records that the window left out
}

var decodings = sync.Pool{New: func() any { return new(decoding) }}

// Batches yields the raw batches, on any goroutine, and counts them in the stats. Any Records follow.
// Decoding takes memory beside the budget. So beforeLarge, unless it is nil, is called before the
// first batch that takes much, and may wait for room.
func (c *Chunk) Batches(beforeLarge func() error) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		if c.held == nil {
			return
		}
		s, d := c.stream, decodings.Get().(*decoding)
		d.decoder = logformat.Decoder{Topic: s.r.Topic, Partition: s.r.Partition, Decompressor: s.scanner.cfg.Kafka.Decompressor}
		d.Chunk, d.beforeLarge, d.slab.Limit = c, beforeLarge, largeBatch
		if (!s.r.Raw || d.each(yield)) && len(c.Records) > 0 {
			yield(Batch{Cut: true, Records: func() ([]*kgo.Record, error) { return c.Records, nil }})
		}
		if d.slab.Limit != 0 {
			decodings.Put(d)
		}
	}
}

func (d *decoding) each(yield func(Batch) bool) bool {
	var total Delivered
	var skipped Skipped
	defer d.stream.scanner.count(func(totals *Stats) {
		Deliver(totals, d.Source, int(total.Records), total.Bytes)
		totals.Skipped.Add(skipped)
	})
	b, from, next := &d.batch, d.From, d.Next.Offset
	b.Records = d.records
	for _, raw := range d.held.Raw {
		first, _ := framing.Cut(raw.Data)
		b.Header, b.Data, b.Aborted = raw.Header, raw.Data, raw.Aborted
		b.Cut = b.BaseOffset < from || b.LastOffset >= next || b.Magic < 2 || len(first) < b.Size || d.stream.r.Stamped != tier.Window{}
		d.delivered, d.outside = Delivered{int64(b.Count), int64(b.Size)}, 0 // unless it is decoded
		more := yield(*b)
		if offsets := min(b.LastOffset+1, next) - max(b.BaseOffset, from); b.Control() {
			skipped.Control += offsets
		} else if b.Aborted {
			skipped.Aborted += offsets
		} else {
			total.Records, total.Bytes = total.Records+d.delivered.Records, total.Bytes+d.delivered.Bytes
			skipped.OutsideWindow += d.outside
		}
		if !more {
			return false
		}
	}
	skipped.Compacted = next - from - d.Skipped.Compacted - total.Records - skipped.OutsideWindow - skipped.Control - skipped.Aborted - int64(len(d.Records))
	return true
}

func (d *decoding) records() ([]*kgo.Record, error) {
	if d.delivered = (Delivered{}); d.batch.Aborted || d.batch.Control() {
		return nil, nil
	}
	err := d.held.DecodeRaw(&d.decoder, &d.slab, d.batch.Data)
	if _, full := errors.AsType[*logformat.SlabFullError](err); full {
		if d.slab.Limit = 0; d.beforeLarge != nil {
			if err := d.beforeLarge(); err != nil {
				return nil, err
			}
		}
		return d.records()
	} else if err != nil {
		return nil, &DecodeError{err}
	}
	records := d.stream.stamped(d.slab.Records)
	d.delivered, d.outside = Delivered{int64(len(records)), tier.Payload(records)}, int64(len(d.slab.Records)-len(records))
	return records, nil
}
