package plainlayout

import (
	"context"
	"fmt"
	"math"

	"github.com/ktier/ktier/internal/logdata"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// windowBytes is how much of the log a scan holds, unless a batch is larger.
const windowBytes = 4 << 20

// scan checks each batch from position pos to the log's end, and passes its
// header and position to visit.
func (s Segment) scan(ctx context.Context, listed remotereader.Segment, pos int64, visit func(recordbatch.Header, int64)) error {
	w := window{segment: s, size: listed.Size, next: pos}
	previous := listed.StartOffset - 1
	for pos < listed.Size {
		if err := w.fill(ctx, min(recordbatch.HeaderSize, listed.Size-pos)); err != nil {
			return err
		}
		header, err := recordbatch.ParseHeader(w.unread)
		size := int64(header.Size)
		switch {
		case err != nil:
			return s.badBatch(pos, err)
		case size > listed.Size-pos:
			return s.badBatch(pos, fmt.Errorf("its %d bytes run past the log's end at %d", size, listed.Size))
		case header.BaseOffset <= previous || header.LastOffset-listed.StartOffset > math.MaxInt32:
			return s.badBatch(pos, fmt.Errorf("offsets %d to %d cannot follow %d in this segment", header.BaseOffset, header.LastOffset, previous))
		}
		if err := w.fill(ctx, size); err != nil {
			return err
		}
		if err := recordbatch.Verify(w.unread[:size]); err != nil {
			return s.badBatch(pos, err)
		}
		visit(header, pos)
		w.unread, pos, previous = w.unread[size:], pos+size, header.LastOffset
	}
	return nil
}

func (s Segment) badBatch(pos int64, cause error) error {
	if !logdata.IsDamage(cause) {
		cause = fmt.Errorf("%w: %w", cause, remotereader.ErrCorrupt)
	}
	return fmt.Errorf("%s: batch at position %d: %w", s.Name(), pos, cause)
}

// A window slides over a log, downloading each byte once.
type window struct {
	segment Segment
	size    int64
	buf     []byte
	unread  []byte // part of buf
	next    int64  // the position that follows unread
}

// fill makes unread at least n bytes long. The log must have that many left.
func (w *window) fill(ctx context.Context, n int64) error {
	have := int64(len(w.unread))
	if have >= n {
		return nil
	}
	want := min(max(n, windowBytes), have+w.size-w.next)
	if int64(len(w.buf)) < want {
		w.buf = make([]byte, want)
	}
	copy(w.buf, w.unread)
	if err := w.segment.ReadLog(ctx, w.buf[have:want], w.next); err != nil {
		return err
	}
	w.unread, w.next = w.buf[:want], w.next+want-have
	return nil
}
