package inspect

import (
	"context"
	"fmt"

	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// A logReader yields a segment's batches from pos on.
type logReader struct {
	segment     remotereader.SegmentReader
	size, piece int64
	pos         int64
	ahead       []byte // the log from pos on
}

func (r *logReader) next(ctx context.Context) (h recordbatch.Header, batch []byte, err error) {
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
func (r *logReader) fill(ctx context.Context, n int64) error {
	have, chunk := int64(len(r.ahead)), r.segment.ChunkSize()
	if have >= n {
		return nil
	}
	end := min((r.pos+max(n, have+r.piece)+chunk-1)/chunk*chunk, r.size)
	r.ahead = append(make([]byte, 0, end-r.pos), r.ahead...)[:end-r.pos]
	return r.segment.ReadLog(ctx, r.ahead[have:], r.pos+have)
}
