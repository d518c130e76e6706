package produce

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

// TakeOver finds out which of the batches that earlier runs announced are in the target.
// It first lets the lease of the last of those runs end.
func (s *Sender) TakeOver(ctx context.Context) error {
	if !s.Progress.HasPending() {
		return nil
	}
	if !await.Sleep(ctx, progress.TakeoverTime-time.Since(s.committer.FencedOthersAt)) {
		return ctx.Err()
	}
	return s.settle(ctx)
}

// settle reads the target, and moves each partition past the pending batches that it holds.
// Only a batch for the very next sequence can still be on its way, so only those stay pending.
func (s *Sender) settle(ctx context.Context) error {
	var unsettled []int32
	for _, part := range s.Progress.Partitions {
		if part.Unfinished() && len(part.Pending) > 0 {
			unsettled = append(unsettled, part.Partition)
		}
	}
	remembered := s.log.NextSequences(ctx, unsettled, s.Progress.Producer.ID) // first, so that the scan covers them
	if err := s.log.Refresh(ctx); err != nil {
		return err
	}
	for _, partition := range unsettled {
		part := s.Progress.Find(partition)
		end := s.log.Leaders[partition].LogEnd
		if end < part.TargetOffset {
			return s.truncated(part, end)
		}
		found, err := s.log.Scan(ctx, partition, s.Progress.Producer.ID, target.Span{Start: part.TargetOffset, End: end})
		if err != nil {
			return err
		}
		if err := s.passWritten(part, found.Ours); err != nil {
			return err
		}
		if err := s.passDeleted(part, found, remembered); err != nil {
			return err
		}
		part.TargetOffset = found.End
		part.DropPending(func(b progress.PendingBatch) bool { return b.Sequence != part.Sequence })
	}
	return nil
}

// SkipToEnds moves TargetOffset to the high watermark, where nothing of the job can be on its way.
func (s *Sender) SkipToEnds(ctx context.Context) error {
	if err := s.log.Refresh(ctx); err != nil {
		return err
	}
	for i := range s.Progress.Partitions {
		if part := &s.Progress.Partitions[i]; part.Unfinished() && len(part.Pending) == 0 {
			end := s.log.Spans[part.Partition].End
			if end < part.TargetOffset {
				return s.truncated(part, end)
			}
			part.TargetOffset = end
		}
	}
	return nil
}

// passWritten moves a partition past the job's batches that have been read from the target.
func (s *Sender) passWritten(part *progress.Partition, written []target.WrittenBatch) error {
	next := part.Sequence
	for _, w := range written {
		if w.Sequence.Since(next) < 0 {
			return repeatError{s.log.Name, part.Partition, w}
		}
		next = w.Sequence.Plus(w.Records)
	}
	for _, w := range written {
		b, ok := part.FindPending(func(b progress.PendingBatch) bool { return b.Sequence == w.Sequence && b.Records == w.Records })
		if !ok {
			return fmt.Errorf("offset %d of %s-%d has a batch of this copy that its progress does not list: %s", w.Offset, s.log.Name, part.Partition, target.StartAgainAdvice)
		}
		s.Progress.Pass(part, b)
		part.TargetOffset = w.Offset + int64(w.Records)
	}
	return nil
}

// passDeleted decides whether the next pending batches were written and have since been
// deleted, by retention, compaction or DeleteRecords.
func (s *Sender) passDeleted(part *progress.Partition, found target.ScanResult, remembered map[int32]target.Sequence) error {
	for _, gap := range found.Deleted {
		fits := func(b progress.PendingBatch) bool {
			return b.Sequence == part.Sequence && int64(b.Records) <= gap.End-gap.Start
		}
		if gap.Start < part.TargetOffset || !slices.ContainsFunc(part.Pending, fits) {
			continue
		}
		if next, known := remembered[part.Partition]; known {
			if b, ok := part.FindPending(func(b progress.PendingBatch) bool { return b.End() == next }); ok {
				s.Progress.Pass(part, b)
			}
			return nil
		}
		b := furthestPending(part, gap.End-gap.Start)
		if exact := int64(b.End().Since(part.Sequence)) == gap.End-gap.Start; !exact || !s.SoleWriter || found.Others {
			doubt := fmt.Sprintf("offsets %d to %d of %s-%d have been deleted, so it is unknown whether offsets %d to %d of the source were copied",
				gap.Start, gap.End-1, s.log.Name, part.Partition, part.From, b.From-1)
			if !s.AllowLoss {
				return fmt.Errorf("%s: job.Source.AllowLoss goes on after them", doubt)
			}
			s.cluster.Log.Warnf("%s", doubt)
		}
		s.Progress.Pass(part, b)
	}
	return nil
}

// furthestPending returns the batch that ends latest within so many records, and of rivals the newest.
func furthestPending(part *progress.Partition, records int64) (furthest progress.PendingBatch) {
	var most int32
	for _, b := range part.Pending {
		if n := b.End().Since(part.Sequence); n >= most && int64(n) <= records {
			furthest, most = b, n
		}
	}
	return furthest
}

func (s *Sender) truncated(part *progress.Partition, end int64) error {
	return fmt.Errorf("%s-%d has gone back from offset %d to %d, so the target cluster has lost records that it had acknowledged: %s",
		s.log.Name, part.Partition, part.TargetOffset, end, target.StartAgainAdvice)
}

// A repeatError is a batch that the target has taken out of turn. That needs a request
// which was held up on its way until the broker had forgotten the producer.
type repeatError struct {
	topic     string
	partition int32
	batch     target.WrittenBatch
}

func (e repeatError) Error() string {
	return fmt.Sprintf("offsets %d to %d of %s-%d repeat earlier records, since a request arrived after the broker had forgotten its producer: %s",
		e.batch.Offset, e.batch.Offset+int64(e.batch.Records)-1, e.topic, e.partition, target.StartAgainAdvice)
}
