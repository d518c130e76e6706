package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/logdata"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

const (
	scansAtOnce = 8
	scanPiece   = 8 << 20
)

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
	v.OK = len(v.Faults) == 0 && v.Segments > 0
	return v, nil
}

// faultKind is empty for an error that says nothing of one segment.
func faultKind(err error) string {
	switch {
	case errors.Is(err, remotereader.ErrCorrupt):
		return "corrupt"
	case logdata.IsDamage(err), errors.Is(err, remotereader.ErrMissing), errors.Is(err, remotereader.ErrArchived):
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
