package topiccopy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/landmark"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

// mostSought bounds the records of the source that are looked for in the target.
const mostSought = 1 << 20

// A position is an offset of the source.
type position struct {
	topic     string
	partition int32
	offset    int64
}

// A place is where a position is in the target.
type place struct {
	offset  int64
	outcome Outcome
}

// translate finds, for rising offsets of each partition, the first record that was copied from
// there on. It returns what it has found even after an error.
func (r *run) translate(ctx context.Context, offsets map[int32][]int64) (map[position]place, error) {
	if r.reached.Uncounted {
		return nil, fmt.Errorf("an earlier release began the copy to %s, and did not note where records went, so no group can be moved: %s", r.Topic, target.StartAgainAdvice)
	}
	if !r.source.Live && r.source.Recorded == nil { // the commits are those of another topic of its name
		r.Log.Warnf("%s is not the topic that the snapshot has, so no group is moved in it", r.Settings.Topic)
		return nil, nil
	}
	places := make(map[position]place)
	var failures []error
	for _, partition := range slices.Sorted(maps.Keys(offsets)) {
		if part := r.reached.Find(partition); part == nil && r.Partitions == "" {
			r.Log.Warnf("partition %d is no part of the copy to %s, so no group is moved in it", partition, r.Topic)
		} else if part != nil {
			err := r.translateIn(ctx, *part, offsets[partition], func(offset, records int64, o Outcome) {
				places[position{r.Settings.Topic, partition, offset}] = place{part.TargetStart + records, o}
			})
			if err != nil {
				failures = append(failures, fmt.Errorf("no group can be moved in %s-%d: %w", r.Topic, partition, err))
			}
		}
	}
	return places, errors.Join(failures...)
}

// translateIn tells found how many records were copied from below each offset.
func (r *run) translateIn(ctx context.Context, part progress.Partition, offsets []int64, found func(offset, records int64, o Outcome)) error {
	if part.Records > 0 && part.TargetStart+part.Records != part.TargetOffset {
		return fmt.Errorf("others wrote to it during the copy, and a group would skip their records: %s", target.StartAgainAdvice)
	}
	whole, unknown := part.Copied(), make(map[landmark.Stretch][]int64)
	for _, offset := range offsets {
		stretch := part.Landmarks.Around(whole, offset)
		switch records, known := stretch.RecordsBelow(offset); {
		case offset < whole.From.Offset:
			found(offset, 0, BeforeStart)
		case offset > whole.Until.Offset:
			found(offset, part.Records, PastEnd)
		case offset == whole.Until.Offset:
			found(offset, part.Records, SameRecord)
		case known:
			found(offset, records, SameRecord)
		default:
			unknown[stretch] = append(unknown[stretch], offset)
		}
	}
	for stretch, offsets := range unknown {
		if err := r.recount(ctx, part, stretch, offsets, found); err != nil {
			return err
		}
	}
	return nil
}

// recount reads a stretch again. A log can only lose records, so if it has as many as were copied, it
// has the same ones. Otherwise the counts on either side of an offset are bounds, between which the
// target's own records decide.
func (r *run) recount(ctx context.Context, part progress.Partition, s landmark.Stretch, offsets []int64, found func(offset, records int64, o Outcome)) error {
	var total int64
	below := make([]int64, 0, len(offsets))
	lost, err := r.reread(ctx, part.Partition, s.From.Offset, s.Until.Offset, func(record *kgo.Record) bool {
		for len(below) < len(offsets) && offsets[len(below)] <= record.Offset {
			below = append(below, total)
		}
		total++
		return true
	})
	if err != nil {
		return err
	} else if total > s.Records() {
		return fmt.Errorf("offsets %v of the source have %d records, and had %d when they were copied", Span{s.From.Offset, s.Until.Offset}, total, s.Records())
	}
	for len(below) < len(offsets) {
		below = append(below, total)
	}
	for i, offset := range offsets {
		least, most := s.From.Records+below[i], s.Until.Records-(total-below[i])
		switch {
		case least == most:
			found(offset, least, SameRecord)
		case slices.ContainsFunc(lost, func(l Span) bool { return l.From <= offset && offset < l.Until }):
			found(offset, least, Earlier)
		default:
			records, err := r.align(ctx, part, Span{offset, s.Until.Offset}, least, most)
			if err != nil {
				return err
			}
			found(offset, records, SameRecord)
		}
	}
	return nil
}

// align returns how many records come before the first that the source still has in a span. That is
// from least to most. It is most if the source has lost records only before the span.
func (r *run) align(ctx context.Context, part progress.Partition, span Span, least, most int64) (int64, error) {
	var next uint64
	seed, sought := maphash.MakeSeed(), make(map[uint64]bool)
	_, err := r.reread(ctx, part.Partition, span.From, span.Until, func(record *kgo.Record) bool {
		d := digest(seed, record)
		if len(sought) == 0 {
			next = d
		}
		sought[d] = true // the target may have compacted the first few away
		return int64(len(sought)) < min(most-least, mostSought)
	})
	if err != nil || len(sought) == 0 {
		return most, err
	}
	log, atMost, records := r.newTargetLog(), false, most
	if err := log.Refresh(ctx); err != nil {
		return 0, err
	}
	err = log.EachRecord(ctx, part.Partition, target.Span{Start: part.TargetStart + most, End: part.TargetStart + most + 1}, func(record *kgo.Record) bool {
		atMost = digest(seed, record) == next
		return false
	})
	if err != nil || atMost {
		return most, err
	}
	err = log.EachRecord(ctx, part.Partition, target.Span{Start: part.TargetStart + least, End: part.TargetStart + most}, func(record *kgo.Record) bool {
		if sought[digest(seed, record)] {
			records = record.Offset - part.TargetStart
		}
		return records == most
	})
	return records, err
}

// digest covers all that a copy keeps of a record.
func digest(seed maphash.Seed, r *kgo.Record) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	field := func(b []byte) {
		maphash.WriteComparable(&h, len(b))
		_, _ = h.Write(b)
	}
	field(binary.AppendVarint(nil, r.Timestamp.UnixMilli()))
	field(r.Key)
	field(r.Value)
	for _, header := range r.Headers {
		field([]byte(header.Key))
		field(header.Value)
	}
	return h.Sum64()
}

// reread yields in order the records that the source still has at some offsets, and returns those
// offsets that it has lost.
func (r *run) reread(ctx context.Context, partition int32, from, until int64, yield func(*kgo.Record) bool) (lost []Span, err error) {
	if err := r.Source.Begin(ctx, []consumer.Range{r.reached.RangeOf(partition, from, until)}); err != nil {
		return nil, err
	}
	for {
		err := r.Source.Read(ctx, r.reached.RangeOf(partition, from, until), func(c input.Chunk) error {
			if err := c.Await(); err != nil {
				return err
			}
			if c.From > from {
				lost = append(lost, Span{from, c.From})
			}
			for records, err := range c.Records {
				if err != nil {
					return err
				}
				if slices.ContainsFunc(records, func(record *kgo.Record) bool { return !yield(record) }) {
					return errEnough
				}
			}
			from = c.Next.Offset
			return nil
		})
		switch loss, isLoss := errors.AsType[*consumer.LostError](err); {
		case errors.Is(err, errEnough):
			return lost, nil
		case isLoss && loss.Until > from:
			if lost, from = append(lost, Span{from, loss.Until}), loss.Until; from >= until {
				return lost, nil
			}
		default:
			return append(lost, Span{from, until}), err
		}
	}
}
