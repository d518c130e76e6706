package produce

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/rebatch"
	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

// mostPadding is how much may be undeleted. With a round on top, no record of it claims an offset that
// is still in the log.
const mostPadding = -rebatch.PaddingDelta / 2

// checkTakesPadding refuses a target that would refuse padding, keep it, or show it to readers.
func checkTakesPadding(t target.Limits) error {
	if t.Compacted || t.CodecFor(kgo.CodecNone) != kgo.CodecNone {
		return fmt.Errorf("%s cannot be padded for topiccopy.Options.KeepOffsets: set its %s=delete and %s=producer until the copy is complete",
			t.Name, settings.Policy, settings.Compression)
	}
	return nil
}

// Pad brings each partition up to its start, and deletes the padding, that of earlier runs too. Kafka gives
// a partition its offsets from 0, one for each record, so there is no other way to keep the source's.
func (s *Sender) Pad(ctx context.Context, t target.Limits) error {
	if !s.Progress.KeepOffsets {
		return nil
	}
	defer context.AfterFunc(ctx, func() { s.stop(errInterrupted) })()
	if err := s.SkipToEnds(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		next, err := s.nextPadding(t)
		if err != nil {
			return err
		}
		if len(next.batches) == 0 && !first {
			if err := s.Commit(ctx); err != nil {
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
func (s *Sender) nextPadding(t target.Limits) (*round, error) {
	next := &round{make(map[int32][]*rebatch.Batch), s.Progress.Clone()}
	after := &next.after
	for size, batches, more := 0, 0, true; more; {
		more = false
		for i := range after.Partitions {
			part := &after.Partitions[i]
			if part.From >= part.Start || size >= roundBytes/4 || batches >= roundBatches {
				continue
			}
			if err := cmp.Or(checkTakesPadding(t), s.CheckOffsetsKept(&s.Progress.Partitions[i])); err != nil {
				return nil, err
			}
			b := rebatch.Padding(t, target.Span{Start: part.From, End: part.Start})
			b.Sequence, b.LeaderEpoch = part.Sequence, part.LeaderEpoch
			b.WriteHeader(*after.Producer)
			after.Pass(part, b.PendingBatch)
			next.batches[part.Partition] = append(next.batches[part.Partition], b)
			size, batches, more = size+len(b.Data), batches+1, true
		}
	}
	return next, nil
}

// deletePadding deletes all that has been written, or else only where there is much of it.
func (s *Sender) deletePadding(ctx context.Context, all bool) error {
	var upTo kadm.Offsets
	for _, part := range s.Progress.Partitions {
		end := min(part.From, part.Start)
		if undeleted := end - s.log.Spans[part.Partition].Start; part.Padded && (undeleted >= mostPadding || all && (undeleted > 0 || end < part.Start)) {
			upTo.AddOffset(s.log.Name, part.Partition, end, -1)
		}
	}
	if len(upTo) == 0 {
		return nil
	}
	err := s.cluster.Retry(ctx, "deleting the padding of "+s.log.Name, func(ctx context.Context) error {
		if _, err := s.log.Describe(ctx); err != nil {
			return err
		}
		deleted, err := s.cluster.Admin.DeleteRecords(ctx, upTo)
		return cmp.Or(err, deleted.Error())
	})
	if err != nil {
		return target.ExplainDenial(err, "Delete on the topic "+s.log.Name)
	}
	return s.log.Refresh(ctx)
}

// CheckOffsetsKept fails if the target's next offset is not the source's.
func (s *Sender) CheckOffsetsKept(part *progress.Partition) error {
	if s.Progress.KeepOffsets && part.TargetOffset != part.From {
		return fmt.Errorf("%s-%d is at offset %d where the copy is at %d, so it has other records, and offsets cannot be kept: %s",
			s.log.Name, part.Partition, part.TargetOffset, part.From, target.StartAgainAdvice)
	}
	return nil
}
