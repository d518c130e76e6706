package framing

import (
	"context"
	"fmt"

	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// A Reader yields a segment's batches in order.
type Reader struct {
	segment     remotereader.SegmentReader
	size, piece int64
	pos         int64
	buf         []byte
	ahead       []byte // the part of buf that holds the log from pos on
}

// NewReader returns a Reader of a log of size bytes. It begins with the batch at pos,
// and downloads at least piece bytes at a time.
func NewReader(segment remotereader.SegmentReader, size, pos, piece int64) *Reader {
	return &Reader{segment: segment, size: size, pos: pos, piece: piece}
}

// Open opens a segment and returns a Reader of it. That begins with the
// last batch that the offset index places before offset, or else with the first.
func Open(ctx context.Context, reader remotereader.RemoteStorageReader, s remotereader.Segment, offset, piece int64) (*Reader, error) {
	opened, err := reader.Open(ctx, s)
	if err != nil {
		return nil, err
	}
	r := NewReader(opened, s.Size, 0, piece)
	if offset <= s.StartOffset {
		return r, nil
	}
	if raw, err := opened.ReadIndex(ctx, remotereader.OffsetIndex); err == nil { // it only saves reading
		index, _ := recordbatch.ParseOffsetIndex(raw, s.StartOffset)
		if entry, ok := index.Floor(offset - 1); ok && entry.Position < r.size {
			r.pos = entry.Position
		}
	}
	return r, nil
}

// More reports whether there is another batch.
func (r *Reader) More() bool { return r.pos < r.size }

// Position returns where the next batch begins.
func (r *Reader) Position() int64 { return r.pos }

// BadBatch says that the batch at a position of a log is damaged, and why.
func BadBatch(segment remotereader.SegmentReader, pos int64, cause error) error {
	if !wire.IsDamage(cause) {
		cause = fmt.Errorf("%w: %w", cause, wire.ErrCorrupt)
	}
	return fmt.Errorf("%s: batch at position %d: %w", segment.Name(), pos, cause)
}

// Next returns the next batch, without checking its CRC. Its bytes are valid until the
// next call.
func (r *Reader) Next(ctx context.Context) (h recordbatch.Header, batch []byte, err error) {
	if err := r.fill(ctx, min(recordbatch.HeaderSize, r.size-r.pos)); err != nil {
		return h, nil, err
	}
	if h, err = recordbatch.ParseHeader(r.ahead); err != nil {
		return h, nil, BadBatch(r.segment, r.pos, err)
	}
	if int64(h.Size) > r.size-r.pos {
		return h, nil, BadBatch(r.segment, r.pos, fmt.Errorf("its %d bytes run past the log's end at %d", h.Size, r.size))
	}
	if err := r.fill(ctx, int64(h.Size)); err != nil {
		return h, nil, err
	}
	batch, r.ahead = Cut(r.ahead)
	r.pos += int64(h.Size)
	return h, batch, nil
}

// fill reads on to a chunk's end, until n bytes are ahead.
func (r *Reader) fill(ctx context.Context, n int64) error {
	have, chunk := int64(len(r.ahead)), r.segment.ChunkSize()
	if have >= n {
		return nil
	}
	end := min((r.pos+max(n, r.piece)+chunk-1)/chunk*chunk, r.size)
	if int64(len(r.buf)) < end-r.pos {
		r.buf = make([]byte, end-r.pos)
	}
	copy(r.buf, r.ahead)
	r.ahead = r.buf[:end-r.pos]
	return r.segment.ReadLog(ctx, r.ahead[have:], r.pos+have)
}
