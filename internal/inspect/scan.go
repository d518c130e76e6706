package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

const (
	scansAtOnce = 8
	scanPiece   = 8 << 20
)

// A Finding is something wrong, or left over, at an offset.
type Finding struct {
	// Kind is "corrupt", "hole", "unreadable" or "difference" for a fault, and
	// "incomplete", "other-topic" or "dead-branch" for an orphan.
	Kind      string            `json:"kind"`
	TopicID   remotereader.UUID `json:"topic_id"`
	Partition int32             `json:"partition"`
	Offset    int64             `json:"offset"`
	Detail    string            `json:"detail"`
}

// A Verdict is the outcome of Scan or Compare.
type Verdict struct {
	OK bool `json:"ok"`

	// Faults are in order of partition and offset. Orphans harm no reader.
	Faults  []Finding `json:"faults"`
	Orphans []Finding `json:"orphans"`
	Notes   []string  `json:"notes"`

	// Scan counts these.
	Segments     int   `json:"segments"`
	StorageBytes int64 `json:"storage_bytes"`

	// Compare counts these.
	Samples     int   `json:"samples"`
	Records     int   `json:"records"`
	BrokerBytes int64 `json:"broker_bytes"`
}

// Scan checks every batch of the topic in the bucket, and looks for holes and orphans.
func (t Topic) Scan(ctx context.Context) (Verdict, error) {
	inventory, err := t.List(ctx)
	if err != nil {
		return Verdict{}, err
	}
	v := Verdict{Faults: []Finding{}, Orphans: []Finding{}, Notes: inventory.Notes}
	live := v.sort(inventory.Segments)
	faults := make([]Finding, len(live))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(scansAtOnce)
	for i, s := range live {
		v.Segments, v.StorageBytes = v.Segments+1, v.StorageBytes+s.Size
		group.Go(func() error {
			offset, err := scanSegment(ctx, t.Reader, s.described)
			if kind := faultKind(err); kind != "" {
				faults[i], err = s.finding(kind, offset, err.Error()), nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Verdict{}, err
	}
	v.Faults = append(v.Faults, slices.DeleteFunc(faults, func(f Finding) bool { return f.Kind == "" })...)
	slices.SortStableFunc(v.Faults, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	v.OK = len(v.Faults) == 0
	return v, nil
}

// faultKind is empty for an error that says nothing of one segment.
func faultKind(err error) string {
	switch {
	case errors.Is(err, remotereader.ErrCorrupt), errors.Is(err, recordbatch.ErrCorrupt):
		return "corrupt"
	case isDamage(err), errors.Is(err, remotereader.ErrMissing), errors.Is(err, remotereader.ErrArchived):
		return "unreadable"
	}
	return ""
}

func (s Segment) finding(kind string, offset int64, detail string) Finding {
	return Finding{Kind: kind, TopicID: s.TopicID, Partition: s.Partition, Offset: offset, Detail: detail}
}

// sort notes what the inventory alone shows, and returns the segments to read.
func (v *Verdict) sort(segments []Segment) (live []Segment) {
	var reach int64 // of the live segments of the last one's partition
	for _, s := range segments {
		until, label := s.EndOffset+1, "segment "+s.ID.String()
		switch {
		case s.OtherTopic:
			v.Orphans = append(v.Orphans, s.finding("other-topic", s.StartOffset, fmt.Sprintf("%s belongs to the topic ID %s", label, s.TopicID)))
			continue
		case s.Objects == Incomplete:
			v.Orphans = append(v.Orphans, s.finding("incomplete", s.StartOffset, label+" is half uploaded or half deleted"))
			continue
		case s.Objects == Damaged:
			v.Faults = append(v.Faults, s.finding("corrupt", s.StartOffset, s.Damage))
			continue
		case s.DeadFrom != nil:
			v.Orphans = append(v.Orphans, s.finding("dead-branch", *s.DeadFrom, fmt.Sprintf("%s is off the log's lineage up to offset %d", label, s.EndOffset)))
			if until = *s.DeadFrom; until == s.StartOffset {
				continue
			}
		}
		if last := len(live) - 1; last < 0 || live[last].TopicID != s.TopicID || live[last].Partition != s.Partition {
			reach = s.StartOffset
		}
		if reach < s.StartOffset {
			v.Faults = append(v.Faults, s.finding("hole", reach, fmt.Sprintf("offsets %d to %d are in no whole segment", reach, s.StartOffset-1)))
		}
		live, reach = append(live, s), max(reach, until)
	}
	return live
}

// scanSegment returns the first offset that it could not vouch for.
func scanSegment(ctx context.Context, reader remotereader.RemoteStorageReader, s remotereader.Segment) (int64, error) {
	next := s.StartOffset
	opened, err := reader.Open(ctx, s)
	if err != nil {
		return next, err
	}
	log := logReader{segment: opened, size: s.Size, piece: scanPiece}
	for log.pos < log.size {
		pos := log.pos
		h, batch, err := log.next(ctx)
		if err == nil {
			err = recordbatch.Verify(batch)
		}
		// The CRC does not cover the base offset.
		if err == nil && (h.BaseOffset < next || h.LastOffset > s.EndOffset) {
			err = fmt.Errorf("it has offsets %d to %d, outside %d to %d: %w", h.BaseOffset, h.LastOffset, next, s.EndOffset, recordbatch.ErrCorrupt)
		}
		if err != nil {
			return next, fmt.Errorf("%s: batch at position %d: %w", opened.Name(), pos, err)
		}
		next = h.LastOffset + 1
	}
	return next, nil
}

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
