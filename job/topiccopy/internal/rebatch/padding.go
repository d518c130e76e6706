package rebatch

import (
	"bytes"
	"math"
	"slices"

	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/recordbatch"
)

// A consumer may be waiting at the target while it is padded, and a killed run deletes nothing. So each record
// of padding claims an offset far below its batch's. Consumers pass over records below the offset
// that they asked for, since a fetch can begin inside a batch. A broker counts the records of an
// uncompressed batch, and leaves their offsets alone. It would correct those of a compressed one.
const (
	// PaddingDelta is the offset delta of every record of padding: the lowest that fits four bytes.
	PaddingDelta = -1 << 27

	// PaddingBytes is the size of such a record.
	PaddingBytes = 10
)

// Padding returns padding for as many of the first offsets as fit one batch.
func Padding(t target.Limits, offsets target.Span) *Batch {
	stamp := int64(0) // so that the first true record starts a segment of its own
	if t.MaxBeforeMillis != math.MaxInt64 {
		stamp = target.NoTimestamp
	}
	n := min(offsets.End-offsets.Start, (min(t.BatchLimit(), fullBatchBytes)-recordbatch.HeaderSize)/PaddingBytes)
	record := append(appendHead(nil, 0, PaddingDelta, 3), 1, 1, 0) // a null key and value, and no headers
	b := &Batch{Data: slices.Concat(make([]byte, recordbatch.HeaderSize), bytes.Repeat(record, int(n))), baseTimestamp: stamp, MaxTimestamp: stamp}
	b.note(target.Span{Start: offsets.Start, End: offsets.Start + n}, stamp)
	return b
}
