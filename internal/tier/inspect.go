package tier

import (
	"context"
	"errors"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// This file is for callers that look at the tier without consuming it. They use a
// cursor's own locators and pipeline, but get the first failure, with no retry and no
// fallback.

// PieceSize returns the bytes of log that one request reads, once a read is under way.
func (t *Tier) PieceSize() int64 { return t.engine.PieceSize() }

// StoredTopics returns each topic ID that the bucket holds under a name. There are
// several if the topic was deleted and created again.
func (t *Tier) StoredTopics(ctx context.Context, name string) ([]remotereader.StoredTopic, error) {
	lister, ok := t.cfg.Reader.(remotereader.SegmentLister)
	if !ok {
		return nil, errors.New("the layout cannot list its segments")
	}
	return lister.ListTopic(ctx, name)
}

// Survey describes every segment of a partition that [Tier.StoredTopics] has shown.
func (t *Tier) Survey(ctx context.Context, p remotereader.Partition) (locate.Survey, error) {
	return t.finder.Survey(ctx, p)
}

// CheckSegment reads and decodes a whole segment, and so refuses whatever a cursor
// would. lineage, which may be empty, gives the leader epoch that each batch must have.
// It returns the first offset that it could not read.
func (t *Tier) CheckSegment(ctx context.Context, s remotereader.Segment, lineage leader.Lineage) (next int64, err error) {
	next = s.StartOffset
	source := oneSegment{locate.Location{Segment: s, From: next, Until: s.EndOffset + 1, Lineage: lineage, Position: -1}}
	// With no end to the request, bytes after the segment's last offset are read too.
	request := pipeline.Request{From: next, Until: leader.Unbounded, KeepControl: true, CheckMarkers: true}
	err = t.engine.Read(ctx, source, request, func(chunk *pipeline.Chunk) {
		next = chunk.Next
		chunk.Discard()
	})
	if errors.Is(err, locate.ErrNotTiered) {
		err = nil
	}
	return next, err
}

// oneSegment is a tier that ends with its only location, and has no broker.
type oneSegment struct{ location locate.Location }

func (s oneSegment) Locate(_ context.Context, offset int64) (locate.Location, error) {
	if offset >= s.location.Until {
		return locate.Location{}, locate.ErrNotTiered
	}
	loc := s.location
	loc.From = offset
	return loc, nil
}

func (oneSegment) AbortedAcross(context.Context, int64) ([]recordbatch.AbortedTxn, bool, error) {
	return nil, false, nil
}

func (oneSegment) ReadLocal(context.Context, int64) ([]byte, error) { return nil, nil }

// FirstBatch returns the header of a location's first batch, or a zero one if
// compaction has left none.
func (t *Tier) FirstBatch(ctx context.Context, loc locate.Location) (recordbatch.Header, error) {
	return t.engine.FirstBatch(ctx, loc)
}

// ReadOnce delivers the records of the offsets [from, until) from storage. The read
// reaches the locators and the leader through what wrap returns, so that the caller can
// limit what it fetches to decide transactions.
func (l Log) ReadOnce(ctx context.Context, from, until int64, wrap func(pipeline.Source) pipeline.Source, deliver func(*pipeline.Chunk)) error {
	return l.tier.engine.Read(ctx, wrap(l.source()), pipeline.Request{From: from, Until: until, Committed: l.Committed}, deliver)
}
