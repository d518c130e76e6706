// Package logreader reads a segment one batch at a time, for those that look at
// batches and need none of the pipeline.
package logreader

import (
	"context"
	"fmt"

	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// A Reader yields a segment's batches in order.
type Reader struct {
	segment     remotereader.SegmentReader
	size, piece int64
	pos         int64
	ahead       []byte // the log from pos on
}

// Open returns a Reader that downloads piece bytes at a time. It begins with the
// last batch that the offset index places before offset, or else with the first.
func Open(ctx context.Context, reader remotereader.RemoteStorageReader, s remotereader.Segment, offset, piece int64) (*Reader, error) {
	opened, err := reader.Open(ctx, s)
	if err != nil {
		return nil, err
	}
	r := &Reader{segment: opened, size: s.Size, piece: piece}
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

// Wrap says that err concerns the batch at a position.
func (r *Reader) Wrap(pos int64, err error) error {
	return fmt.Errorf("%s: batch at position %d: %w", r.segment.Name(), pos, err)
}

// Next returns the next batch, without checking its CRC.
func (r *Reader) Next(ctx context.Context) (h recordbatch.Header, batch []byte, err error) {
	if err := r.fill(ctx, min(recordbatch.HeaderSize, r.size-r.pos)); err != nil {
		return h, nil, err
	}
	if h, err = recordbatch.ParseHeader(r.ahead); err != nil {
		return h, nil, fmt.Errorf("%w: %w", remotereader.ErrCorrupt, err)
	}
	if int64(h.Size) > r.size-r.pos {
		return h, nil, fmt.Errorf("its %d bytes run past the end of the log: %w", h.Size, recordbatch.ErrCorrupt)
	}
	if err := r.fill(ctx, int64(h.Size)); err != nil {
		return h, nil, err
	}
	batch, r.ahead, r.pos = r.ahead[:h.Size], r.ahead[h.Size:], r.pos+int64(h.Size)
	return h, batch, nil
}

// fill reads on to a chunk's end, until n bytes are ahead.
func (r *Reader) fill(ctx context.Context, n int64) error {
	have, chunk := int64(len(r.ahead)), r.segment.ChunkSize()
	if have >= n {
		return nil
	}
	end := min((r.pos+max(n, have+r.piece)+chunk-1)/chunk*chunk, r.size)
	r.ahead = append(make([]byte, 0, end-r.pos), r.ahead...)[:end-r.pos]
	return r.segment.ReadLog(ctx, r.ahead[have:], r.pos+have)
}
