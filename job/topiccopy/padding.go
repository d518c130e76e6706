package topiccopy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/recordbatch"
)

// Kafka gives a partition its offsets from 0, one for each record. So to keep the source's offsets,
// a copy first writes padding up to the range's start, and deletes it.
//
// A consumer may be waiting at the target meanwhile, and a killed run deletes nothing. So each record
// of padding claims an offset far below its batch's. Consumers pass over records below the offset
// that they asked for, since a fetch can begin inside a batch. A broker counts the records of an
// uncompressed batch, and leaves their offsets alone. It would correct those of a compressed one.
const (
	paddingDelta = -1 << 27 // the lowest that fits four bytes

	// mostPadding is how much may be undeleted. With a round on top, it is less than the delta, so no
	// record claims an offset that is still in the log.
	mostPadding = 1 << 26
)

// paddingRecord has a length, attributes, a timestamp's delta, that offset's, a null key and value, and no headers.
var paddingRecord = append(binary.AppendVarint([]byte{9 << 1, 0, 0}, paddingDelta), 1, 1, 0)

// checkTakesPadding refuses a target that would refuse padding, keep it, or show it to readers.
func (t target) checkTakesPadding() error {
	if t.compacted || t.codecFor(kgo.CodecNone) != kgo.CodecNone {
		return fmt.Errorf("%s cannot be padded for topiccopy.Options.KeepOffsets: set its %s=delete and %s=producer until the copy is complete",
			t.name, settings.Policy, settings.Compression)
	}
	return nil
}

// pad brings each partition up to its start, and deletes the padding, that of earlier runs too.
func (s *sender) pad(ctx context.Context, t target) error {
	if !s.progress.KeepOffsets {
		return nil
	}
	defer context.AfterFunc(ctx, func() { s.stop(errInterrupted) })()
	if err := s.skipToEnds(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		next, err := s.nextPadding(t)
		if err != nil {
			return err
		}
		if len(next.batches) == 0 && !first {
			if err := s.commit(ctx); err != nil {
				return err
			}
		}
		// The first deletion also shows whether the user may delete, before there is any padding.
		if err := s.deletePadding(ctx, first || len(next.batches) == 0); err != nil || len(next.batches) == 0 {
			return err
		}
		if err := s.sendRound(next); err != nil {
			return err
		}
	}
}

// nextPadding returns a round of padding, shared among the partitions that need some.
func (s *sender) nextPadding(t target) (*round, error) {
	next := &round{make(map[int32][]*batch), s.progress.clone()}
	after := &next.after
	most := (min(t.batchLimit(), fullBatchBytes) - recordbatch.HeaderSize) / int64(len(paddingRecord))
	stamp := int64(0) // so that the first true record starts a segment of its own
	if t.maxBeforeMillis != math.MaxInt64 {
		stamp = noTimestamp
	}
	for size, batches, more := 0, 0, true; more; {
		more = false
		for i := range after.Partitions {
			part := &after.Partitions[i]
			if part.From >= part.Start || size >= roundBytes/4 || batches >= roundBatches {
				continue
			}
			if err := cmp.Or(t.checkTakesPadding(), s.checkOffsetsKept(&s.progress.Partitions[i])); err != nil {
				return nil, err
			}
			n := min(most, part.Start-part.From)
			b := &batch{
				pendingBatch: pendingBatch{Sequence: part.Sequence, Records: int32(n), From: part.From + n, LeaderEpoch: part.LeaderEpoch},
				data:         slices.Concat(make([]byte, recordbatch.HeaderSize), bytes.Repeat(paddingRecord, int(n))),
				runs:         []logSpan{{part.From, part.From + n}}, baseTimestamp: stamp, maxTimestamp: stamp,
			}
			b.writeHeader(*after.Producer)
			after.pass(part, b.pendingBatch)
			next.batches[part.Partition] = append(next.batches[part.Partition], b)
			size, batches, more = size+len(b.data), batches+1, true
		}
	}
	return next, nil
}

// deletePadding deletes all that has been written, or else only where there is much of it.
func (s *sender) deletePadding(ctx context.Context, all bool) error {
	var upTo kadm.Offsets
	for _, part := range s.progress.Partitions {
		end := min(part.From, part.Start)
		if undeleted := end - s.log.spans[part.Partition].start; part.Padded && (undeleted >= mostPadding || all && (undeleted > 0 || end < part.Start)) {
			upTo.AddOffset(s.log.name, part.Partition, end, -1)
		}
	}
	if len(upTo) == 0 {
		return nil
	}
	err := s.cluster.retry(ctx, "deleting the padding of "+s.log.name, func(ctx context.Context) error {
		if _, err := s.log.describe(ctx); err != nil {
			return err
		}
		deleted, err := s.cluster.admin.DeleteRecords(ctx, upTo)
		return cmp.Or(err, deleted.Error())
	})
	if err != nil {
		return explainDenial(err, "Delete on the topic "+s.log.name)
	}
	return s.log.refresh(ctx)
}

// checkOffsetsKept fails if the target's next offset is not the source's.
func (s *sender) checkOffsetsKept(part *partitionProgress) error {
	if s.progress.KeepOffsets && part.TargetOffset != part.From {
		return fmt.Errorf("%s-%d is at offset %d where the copy is at %d, so it has other records, and offsets cannot be kept: %s",
			s.log.name, part.Partition, part.TargetOffset, part.From, startAgainAdvice)
	}
	return nil
}
