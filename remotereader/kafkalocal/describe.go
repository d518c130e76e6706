package kafkalocal

import (
	"context"
	"errors"
	"fmt"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/layout/plainlayout"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// Describe completes a listed segment from the end of its log and its other
// files. The result can say less than the broker's metadata does:
//
//   - EndOffset is too low if compaction removed the segment's last records and
//     the producer snapshot does not name their producer.
//   - TxnIndexEmpty is false if there is no transaction index, since a deletion
//     may have taken it.
//   - MaxTimestamp is -1 if no record has a timestamp.
func (r *Reader) Describe(ctx context.Context, listed remotereader.Segment) (remotereader.Segment, error) {
	files := r.files(listed)
	snapshot, err := r.bucket.ReadAll(ctx, files.Stem+objectname.Snapshot, wire.MaxIndexSize)
	if err != nil {
		return remotereader.Segment{}, err
	}
	summary, err := files.Summarize(ctx, listed)
	if err != nil {
		return remotereader.Segment{}, err
	}
	segment := summary.Segment
	// Offsets between the last batch and EndOffset count as compacted away,
	// which would hide the loss if the log had been cut.
	if summary.Whole {
		segment.EndOffset = max(segment.EndOffset, lastProducedOffset(snapshot))
	}
	if segment.EndOffset < segment.StartOffset {
		return remotereader.Segment{}, fmt.Errorf("%s holds no batch: %w", files.Name(), remotereader.ErrMissing)
	}

	if segment.Epochs, err = epochsWithin(ctx, files, segment); err == nil && len(segment.Epochs) == 0 {
		segment.Epochs, err = files.SoleEpoch(ctx, summary)
	}
	if err != nil {
		return remotereader.Segment{}, err
	}
	aborts, err := files.ReadIndex(ctx, remotereader.TransactionIndex)
	if err != nil && !errors.Is(err, remotereader.ErrMissing) {
		return remotereader.Segment{}, err
	}
	segment.TxnIndexEmpty = err == nil && len(aborts) == 0
	return segment, nil
}

// epochsWithin cuts the epoch index, which starts with the partition, down to
// the segment. It returns nothing if the index is damaged.
func epochsWithin(ctx context.Context, files plainlayout.Segment, segment remotereader.Segment) ([]remotereader.EpochStart, error) {
	data, err := files.ReadIndex(ctx, remotereader.LeaderEpochIndex)
	if err != nil {
		return nil, err
	}
	entries, err := recordbatch.ParseEpochIndex(data)
	if err != nil {
		return nil, nil
	}
	var epochs []remotereader.EpochStart
	for _, entry := range entries {
		if entry.Offset > segment.EndOffset {
			break
		}
		if entry.Offset <= segment.StartOffset {
			epochs = epochs[:0]
		}
		epochs = append(epochs, remotereader.EpochStart{Epoch: entry.Epoch, Offset: max(entry.Offset, segment.StartOffset)})
	}
	return epochs, nil
}
