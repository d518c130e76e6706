package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// epochIndexTries is how many segments are tried for a sound leader epoch index.
const epochIndexTries = 8

// lastEpoch returns the highest leader epoch that the segment is known to have, or -1.
func (e *Entry) lastEpoch() int32 {
	if e.Described != nil {
		return leader.Lineage(e.Described.Epochs).At(leader.Unbounded)
	}
	return e.lineage.At(leader.Unbounded)
}

// reach returns the last offset that the segment is known to have in its range.
func (e *Entry) reach() int64 {
	if e.Described != nil {
		return e.Described.EndOffset
	}
	return e.StartOffset
}

// traceLineage returns the lineage of the newest segment, and the log start when
// that was uploaded, or 0. Both are in its leader epoch index. If that is damaged
// or gone, an older one is carried forward with the epochs of the segments after it.
func (b *bucketLog) traceLineage(ctx context.Context) (lineage leader.Lineage, logStart int64, err error) {
	var byAge []*Entry
	for _, e := range b.all {
		switch {
		case e.Described != nil || e.lineage != nil:
			byAge = append(byAge, e)
		case errors.Is(e.Fault, remotereader.ErrArchived) && (b.readable.spans(e.StartOffset) || e == b.all[len(b.all)-1]):
			return nil, 0, e.Fault // it may be the newest segment, and can be restored
		}
	}
	slices.SortStableFunc(byAge, func(x, y *Entry) int {
		return cmp.Or(cmp.Compare(x.lastEpoch(), y.lastEpoch()), cmp.Compare(x.reach(), y.reach()))
	})
	newer := byAge
	for i := len(byAge) - 1; i >= max(len(byAge)-epochIndexTries, 0); i-- {
		if lineage, err = byAge[i].epochIndex(ctx, b.finder.lister); err != nil {
			return nil, 0, err
		}
		if lineage != nil {
			newer, logStart = byAge[i+1:], lineage[0].Offset
			break
		}
	}
	for _, e := range newer {
		if e.Described != nil {
			lineage = carryForward(lineage, e.Described.Epochs)
		}
	}
	return lineage, logStart, nil
}

// epochIndex returns nil if the segment's index is damaged or gone.
func (e *Entry) epochIndex(ctx context.Context, reader remotereader.RemoteStorageReader) (leader.Lineage, error) {
	if e.Fault != nil {
		return e.lineage, nil
	}
	s := *e.Described
	lineage, err := readLineage(ctx, reader, s)
	switch {
	case errors.Is(err, remotereader.ErrMissing) || wire.IsDamage(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("the lineage in segment %s: %w", s.ID, err)
	case len(lineage) == 0 || lineage.AgreesUntil(s.Epochs, max(s.StartOffset, lineage[0].Offset)) <= s.EndOffset:
		return nil, nil
	}
	return lineage, nil
}

// carryForward returns the lineage of a log that went on with these epochs.
func carryForward(lineage leader.Lineage, epochs []remotereader.EpochStart) leader.Lineage {
	for _, next := range epochs {
		lineage = slices.DeleteFunc(slices.Clone(lineage), func(e remotereader.EpochStart) bool {
			return e.Offset >= next.Offset || e.Epoch > next.Epoch
		})
		if lineage.At(leader.Unbounded) != next.Epoch {
			lineage = append(lineage, next)
		}
	}
	return lineage
}

func readLineage(ctx context.Context, reader remotereader.RemoteStorageReader, s remotereader.Segment) (leader.Lineage, error) {
	opened, err := reader.Open(ctx, s)
	if err != nil {
		return nil, err
	}
	raw, err := opened.ReadIndex(ctx, remotereader.LeaderEpochIndex)
	if err != nil {
		return nil, err
	}
	entries, err := recordbatch.ParseEpochIndex(raw)
	if err != nil {
		return nil, err
	}
	var lineage leader.Lineage
	for _, e := range entries {
		lineage = append(lineage, remotereader.EpochStart(e))
	}
	return lineage, nil
}
