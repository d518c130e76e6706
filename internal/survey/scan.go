package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/internal/wire/framing"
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
	v.Faults = append(v.Faults, inventory.Holes...)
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
	_, isHole := locate.ResumeAt(err)
	switch {
	case errors.Is(err, remotereader.ErrCorrupt):
		return "corrupt"
	case wire.IsDamage(err), errors.Is(err, remotereader.ErrMissing), errors.Is(err, remotereader.ErrArchived):
		return "unreadable"
	case errors.Is(err, locate.ErrOtherLog):
		return "difference"
	case isHole:
		return "hole"
	}
	return ""
}

func (s Segment) finding(kind string, offset int64, detail string) Finding {
	return Finding{Kind: kind, TopicID: s.TopicID, Partition: s.Partition, Offset: offset, Detail: detail}
}

// sort notes what the inventory alone shows, and returns the segments to read.
func (v *Verdict) sort(segments []Segment) (live []Segment) {
	for _, s := range segments {
		label := "segment " + s.ID.String()
		switch {
		case s.OtherTopic:
			v.Orphans = append(v.Orphans, s.finding("other-topic", s.StartOffset, fmt.Sprintf("%s belongs to the topic ID %s", label, s.TopicID)))
			continue
		case s.Objects == Incomplete:
			v.Orphans = append(v.Orphans, s.finding("incomplete", s.StartOffset, label+" is half uploaded or half deleted"))
			if !s.readable {
				continue
			}
		case s.Objects == Damaged:
			v.Faults = append(v.Faults, s.finding(faultKind(s.fault), s.StartOffset, s.Damage))
			continue
		case s.DeadFrom != nil:
			v.Orphans = append(v.Orphans, s.finding("dead-branch", *s.DeadFrom, fmt.Sprintf("%s is off the log's lineage up to offset %d", label, s.EndOffset)))
			if *s.DeadFrom == s.StartOffset {
				continue
			}
		}
		live = append(live, s)
	}
	return live
}

// scanSegment returns the first offset that it could not vouch for.
func scanSegment(ctx context.Context, reader remotereader.RemoteStorageReader, s remotereader.Segment) (int64, error) {
	next := s.StartOffset
	log, err := framing.Open(ctx, reader, s, next, scanPiece)
	if err != nil {
		return next, err
	}
	for log.More() {
		pos := log.Position()
		h, batch, err := log.Next(ctx)
		if err == nil {
			err = recordbatch.Verify(batch)
		}
		// The CRC does not cover the base offset.
		if err == nil && (h.BaseOffset < next || h.LastOffset > s.EndOffset) {
			err = fmt.Errorf("it has offsets %d to %d, outside %d to %d: %w", h.BaseOffset, h.LastOffset, next, s.EndOffset, recordbatch.ErrCorrupt)
		}
		if err != nil {
			return next, fmt.Errorf("batch at position %d: %w", pos, err)
		}
		next = h.LastOffset + 1
	}
	return next, nil
}
