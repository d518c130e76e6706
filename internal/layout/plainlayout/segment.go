// Package plainlayout reads segments whose files were copied to the bucket as
// they are, one object each and with no manifest.
package plainlayout

import (
	"context"
	"fmt"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/remotereader"
)

// A Segment is a [remotereader.SegmentReader] over the objects that share a stem.
type Segment struct {
	Bucket *remotereader.Bucket

	// Stem is the objects' key, less its suffix.
	Stem string

	// AllIndexes is true if the layout also stores the transaction index and
	// the leader epoch index.
	AllIndexes bool
}

// Name returns the log's key.
func (s Segment) Name() string { return s.Stem + objectname.Log }

// ChunkSize is 1: any range can be read directly.
func (Segment) ChunkSize() int64 { return 1 }

// ReadLog fills p from position pos.
func (s Segment) ReadLog(ctx context.Context, p []byte, pos int64) error {
	if pos < 0 {
		return fmt.Errorf("%s: position %d lies outside the log: %w", s.Name(), pos, remotereader.ErrCorrupt)
	}
	return s.Bucket.ReadAt(ctx, s.Name(), p, pos)
}

// ReadIndex returns one whole index.
func (s Segment) ReadIndex(ctx context.Context, index remotereader.Index) ([]byte, error) {
	var suffix string
	switch {
	case index == remotereader.OffsetIndex:
		suffix = objectname.OffsetIndex
	case index == remotereader.TimeIndex:
		suffix = objectname.TimeIndex
	case index == remotereader.TransactionIndex && s.AllIndexes:
		suffix = objectname.TxnIndex
	case index == remotereader.LeaderEpochIndex && s.AllIndexes:
		suffix = objectname.EpochIndex
	default:
		return nil, fmt.Errorf("%s: the layout stores no %s index: %w", s.Name(), index, remotereader.ErrMissing)
	}
	return s.Bucket.ReadAll(ctx, s.Stem+suffix, wire.MaxIndexSize)
}

// logSize asks a listing, since a Store has no other way to tell.
func (s Segment) logSize(ctx context.Context) (int64, error) {
	for page, err := range s.Bucket.List(ctx, remotereader.ListQuery{Prefix: s.Name()}) {
		if err != nil {
			return 0, err
		}
		for _, object := range page.Objects {
			if object.Key == s.Name() {
				return object.Size, nil
			}
		}
	}
	return 0, fmt.Errorf("%s: %w", s.Name(), remotereader.ErrMissing)
}
