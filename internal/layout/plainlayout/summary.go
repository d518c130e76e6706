package plainlayout

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// A Summary is what a log's own bytes say about its segment.
type Summary struct {
	// Segment has the log's Size and MaxTimestamp. Its EndOffset is that of the
	// last batch, or StartOffset-1 if the log is empty.
	Segment remotereader.Segment

	// Whole is false if an index is unreadable or names an offset after the
	// last batch, so that the log may have lost its end.
	Whole bool

	lastEpoch int32
}

// Summarize finds a segment's end offset and largest timestamp. It reads the log from the
// batch of the time index's last entry, which is usually near the end. It reads every
// later batch, since one could have a greater timestamp if the index has lost entries. If
// the log does not agree with the indexes, it is read from the start.
func (s Segment) Summarize(ctx context.Context, listed remotereader.Segment) (Summary, error) {
	h, err := s.loadHints(ctx, listed.StartOffset)
	if err == nil && listed.Size == 0 {
		listed.Size, err = s.logSize(ctx)
	}
	if err != nil {
		return Summary{}, err
	}

	t := newTail(h, listed.StartOffset)
	if h.start.Position > 0 {
		err = s.scan(ctx, listed, h.start.Position, t.add)
		if err != nil && !badHint(err) {
			return Summary{}, err
		}
	}
	if err != nil || !t.metStart || !t.metLatest {
		t = newTail(h, listed.StartOffset)
		if err := s.scan(ctx, listed, 0, t.add); err != nil {
			return Summary{}, err
		}
	}
	if t.disputed {
		return Summary{}, fmt.Errorf("%s: the last batch follows a gap and ends at offset %d, which an index contradicts: %w",
			s.Name(), t.lastOffset, remotereader.ErrCorrupt)
	}

	if t.unconfirmedFrom >= 0 {
		if err := s.checkNoneStarts(ctx, t.unconfirmedFrom+1, t.lastOffset); err != nil {
			return Summary{}, err
		}
	}

	listed.EndOffset, listed.MaxTimestamp = t.lastOffset, t.maxTimestamp
	whole := h.readable && max(h.last.Offset, h.latest.Offset) <= t.lastOffset
	return Summary{Segment: listed, Whole: whole, lastEpoch: t.lastEpoch}, nil
}

// checkNoneStarts fails if another segment starts from first to last. A damaged
// base offset would otherwise stretch this one over that one's records.
func (s Segment) checkNoneStarts(ctx context.Context, first, last int64) error {
	folder, _ := path.Split(s.Stem)
	for page, err := range s.Bucket.List(ctx, remotereader.ListQuery{Prefix: folder, After: folder + objectname.Offset(first)}) {
		if err != nil {
			return err
		}
		for _, object := range page.Objects {
			if object.Key >= folder+objectname.Offset(last+1) {
				return nil
			}
			if object.Key > folder+objectname.Offset(first) {
				return fmt.Errorf("%s: the last batch follows a gap and ends at offset %d, past the start of %s: %w",
					s.Name(), last, object.Key, remotereader.ErrCorrupt)
			}
		}
	}
	return nil
}

// SoleEpoch returns the segment's epochs if its first and last batch have the
// same one, and otherwise none.
func (s Segment) SoleEpoch(ctx context.Context, summary Summary) ([]remotereader.EpochStart, error) {
	if summary.lastEpoch < 0 {
		return nil, nil
	}
	head := make([]byte, min(recordbatch.HeaderSize, summary.Segment.Size))
	if err := s.ReadLog(ctx, head, 0); err != nil {
		return nil, err
	}
	first, err := recordbatch.ParseHeader(head)
	if err != nil {
		return nil, framing.BadBatch(s, 0, err)
	}
	if first.LeaderEpoch != summary.lastEpoch {
		return nil, nil
	}
	return []remotereader.EpochStart{{Epoch: first.LeaderEpoch, Offset: summary.Segment.StartOffset}}, nil
}

// hints are the index entries that bear on the end of a log. One that does not
// exist has an Offset of -1.
type hints struct {
	latest   recordbatch.TimeEntry   // the last of the time index
	start    recordbatch.OffsetEntry // where a scan for latest starts
	last     recordbatch.OffsetEntry // the last of the offset index
	readable bool
}

func (s Segment) loadHints(ctx context.Context, startOffset int64) (hints, error) {
	h := hints{readable: true}
	h.latest.Offset, h.start.Offset, h.last.Offset = -1, -1, -1

	data, err := s.ReadIndex(ctx, remotereader.TimeIndex)
	if err != nil && !badHint(err) {
		return h, err
	}
	if times, parseErr := recordbatch.ParseTimeIndex(data, startOffset); err != nil || parseErr != nil {
		h.readable = false
	} else if entry, ok := times.Floor(math.MaxInt64); ok {
		h.latest = entry
	}

	data, err = s.ReadIndex(ctx, remotereader.OffsetIndex)
	if err != nil && !badHint(err) {
		return h, err
	}
	offsets, parseErr := recordbatch.ParseOffsetIndex(data, startOffset)
	if err != nil || parseErr != nil {
		h.readable = false
		return h, nil
	}
	if entry, ok := offsets.Floor(h.latest.Offset); ok {
		h.start = entry
	}
	if entry, ok := offsets.Floor(math.MaxInt64); ok {
		h.last = entry
	}
	return h, nil
}

// badHint tells errors that a damaged index can cause from those of the store.
func badHint(err error) bool {
	return errors.Is(err, remotereader.ErrCorrupt) || errors.Is(err, remotereader.ErrUnsupported)
}

// A tail sums up the batches from some position to the end of a log.
type tail struct {
	hints                    hints
	lastOffset, maxTimestamp int64
	lastEpoch                int32

	// metStart and metLatest say that a batch matched that hint.
	metStart, metLatest bool

	// The CRC does not cover a batch's base offset, so it is confirmed only if the batch
	// follows the one before it with no gap, or an index entry has its last offset.
	// disputed says that the last batch is not confirmed, and that an index contradicts
	// it.
	disputed bool

	// unconfirmedFrom is where the gap before the last batch begins, if that batch is not
	// confirmed. Otherwise it is -1.
	unconfirmedFrom int64
}

func newTail(h hints, startOffset int64) *tail {
	return &tail{hints: h, lastOffset: startOffset - 1, maxTimestamp: -1, lastEpoch: -1, unconfirmedFrom: -1}
}

func (t *tail) add(batch recordbatch.Header, pos int64) {
	h := t.hints
	inOffsetIndex := h.last.Offset >= 0 && h.last.Position == pos
	inTimeIndex := h.latest.Offset >= 0 && h.latest.Timestamp == batch.MaxTimestamp && batch.MaxTimestamp > t.maxTimestamp
	confirmed := batch.BaseOffset == t.lastOffset+1 || batch.LastOffset == h.last.Offset || batch.LastOffset == h.latest.Offset
	t.disputed = !confirmed && (inOffsetIndex || inTimeIndex)
	if t.unconfirmedFrom = -1; !confirmed {
		t.unconfirmedFrom = t.lastOffset + 1
	}

	// Older brokers index several batches at once, by the first one's position
	// and the last one's offset, so the match need not be the first batch seen.
	t.metStart = t.metStart || batch.LastOffset == h.start.Offset
	t.metLatest = t.metLatest || inTimeIndex && batch.LastOffset == h.latest.Offset
	t.lastOffset, t.lastEpoch = batch.LastOffset, batch.LeaderEpoch
	t.maxTimestamp = max(t.maxTimestamp, batch.MaxTimestamp)
}
