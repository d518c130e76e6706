package topiccopy

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/layout"
	"github.com/ktier/ktier/internal/survey"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

// A recordedSource is a topic of a lost cluster, which its snapshot has. It is a plain source if the
// user, or an earlier run, has chosen another topic of the same name.
type recordedSource struct {
	*tieredSource
	bucket   layout.Reader
	snapshot *snapshot.Snapshot
	topic    *snapshot.Topic

	// listBucket fails for a bucket that has no topic at all.
	listBucket func(context.Context) ([]remotereader.Partition, error)

	// Describe sets these.
	other  bool
	tiered []int32 // those of the wanted partitions that the bucket has
}

func (s *recordedSource) Describe(ctx context.Context, id remotereader.UUID) (sourceTopic, error) {
	stored, err := s.bucket.ListTopic(ctx, s.Topic)
	if err != nil {
		return sourceTopic{}, fmt.Errorf("listing %s in the bucket: %w", s.Topic, err)
	}
	none, chosen := remotereader.UUID{}, s.TopicIDs[s.Topic]
	ours := slices.IndexFunc(stored, func(t remotereader.StoredTopic) bool { return t.ID == s.topic.ID || t.ID == none })
	begun := ours >= 0 || slices.ContainsFunc(stored, func(t remotereader.StoredTopic) bool { return t.ID == id })
	if s.other = chosen != none && chosen != s.topic.ID || id != none && id != s.topic.ID && begun; s.other {
		return s.tieredSource.Describe(ctx, id)
	}
	t := sourceTopic{
		ID: s.topic.ID, Partitions: int32(len(s.topic.Partitions)), Configs: settings.Values(s.snapshot.Defaults).With(s.topic.Settings),
		Recorded: s.topic, Untiered: ours < 0, Outlives: s.outlives(),
	}
	if s.tiered = nil; len(stored) == 0 {
		if _, err := s.listBucket(ctx); err != nil {
			return t, err
		}
	} else if ours >= 0 {
		if n := slices.Max(stored[ours].Partitions) + 1; n > t.Partitions {
			t.Partitions, t.AtLeast = n, true
		}
		s.tiered = slices.DeleteFunc(slices.Clone(stored[ours].Partitions), func(p int32) bool { return !s.wants(p) })
	}
	if last := len(s.Partitions) - 1; last >= 0 && s.Partitions[last] >= t.Partitions {
		return t, fmt.Errorf("topic %q has no partition %d", s.Topic, s.Partitions[last])
	}
	if chosen == none && len(stored) > min(ours+1, 1) {
		if t.Later, err = s.findLater(ctx); err != nil {
			return t, err
		}
	}
	t.PastTier, err = s.findPastTier(ctx)
	return t, err
}

func (s *recordedSource) outlives() bool {
	_, isSidecar := s.bucket.(remotereader.Sidecar)
	return isSidecar
}

func (s *recordedSource) wants(partition int32) bool {
	return s.Partitions == nil || slices.Contains(s.Partitions, partition)
}

// findLater goes by timestamps, since IDs have no order.
func (s *recordedSource) findLater(ctx context.Context) (later []remotereader.UUID, err error) {
	namesakes, err := survey.Topics(ctx, s.bucket, []string{s.Topic})
	for _, t := range namesakes {
		if t.ID != s.topic.ID && slices.ContainsFunc(t.Partitions, func(p survey.PartitionSummary) bool { return p.MaxTimestamp > s.snapshot.Taken.UnixMilli() }) {
			later = append(later, t.ID)
		}
	}
	return later, err
}

// findPastTier has to search only for an end time. The snapshot has no times.
func (s *recordedSource) findPastTier(ctx context.Context) (func(int32) bool, error) {
	if s.Until.Kind != job.AtTime && s.Until.Kind != job.AtAge {
		return func(int32) bool { return true }, nil
	}
	later, err := s.tieredRanges(ctx, job.ReadUncommitted, job.Bounds{From: s.Until}, true)
	return func(partition int32) bool {
		return !slices.ContainsFunc(later, func(r consumer.Range) bool { return r.Partition == partition && r.From < *r.Until })
	}, err
}

// tieredRanges resolves bounds in the partitions that the bucket has.
func (s *recordedSource) tieredRanges(ctx context.Context, isolation string, bounds job.Bounds, quietly bool) ([]consumer.Range, error) {
	if len(s.tiered) == 0 {
		return nil, nil
	}
	source := s.Source
	source.Partitions, source.Bounds = s.tiered, bounds
	source.Options = append(slices.Clone(s.Options), consumer.TopicID(s.Topic, s.topic.ID))
	if quietly {
		source.AllowLoss, source.Logger = true, slog.New(slog.DiscardHandler)
	}
	in, err := input.New(source)
	if err != nil {
		return nil, err
	}
	return resolve(ctx, in, isolation)
}

// Ranges leaves out what had been deleted. A partition that has nothing in the bucket gets an empty
// range at its old end, so that kept offsets go on from there.
func (s *recordedSource) Ranges(ctx context.Context, isolation string) ([]consumer.Range, error) {
	if s.other {
		return s.tieredSource.Ranges(ctx, isolation)
	}
	ranges, err := s.tieredRanges(ctx, isolation, s.Bounds, false)
	if err != nil {
		return nil, err
	}
	indexes := make(map[int32]int)
	for i, r := range ranges {
		indexes[r.Partition] = i
	}
	for _, p := range s.topic.Partitions {
		i, tiered := indexes[p.Partition]
		if s.outlives() {
			p.Start = 0
		}
		switch {
		case !s.wants(p.Partition):
		case !tiered:
			ranges = append(ranges, consumer.Range{Topic: s.Topic, TopicID: s.topic.ID, Partition: p.Partition, From: p.End, Until: new(p.End)})
		case *ranges[i].Until <= p.Start:
			ranges[i].From, ranges[i].Until = p.End, new(p.End)
		default:
			ranges[i].From = max(ranges[i].From, p.Start)
		}
	}
	return ranges, nil
}

// refuseRecreated refuses to bring back a topic that was deleted after the snapshot.
func (r *run) refuseRecreated() error {
	for _, id := range r.source.Later {
		if id != r.target.ID { // the new cluster may tier to the same bucket
			return fmt.Errorf("%s seems to have been deleted and created again after the snapshot, which has it under the ID %s: the bucket has later records under %s; "+
				"choose one with consumer.TopicID, in a run for this topic alone", r.Settings.Topic, r.source.ID, id)
		}
	}
	return nil
}

// refuseDeletedRecords refuses to go on with a copy that has records which the snapshot shows as deleted.
func (r *run) refuseDeletedRecords() error {
	for _, part := range r.planned.Partitions {
		if was, known := r.source.recorded(part.Partition); known && !r.source.Outlives && part.Start < min(was.Start, part.Until) {
			return fmt.Errorf("the copy to %s was begun at offset %d of partition %d, and the snapshot shows that the offsets below %d had been deleted: %s",
				r.Topic, part.Start, part.Partition, was.Start, target.StartAgainAdvice)
		}
	}
	return nil
}

// refuseEmptyCopy refuses to call a copy finished that took the topic for never tiered, as it does
// under another cluster's key prefix.
func (r *run) refuseEmptyCopy(ctx context.Context) error {
	if !r.resumed || r.source.Recorded == nil || slices.ContainsFunc(r.planned.Partitions, func(p progress.Partition) bool { return p.Start < p.Until }) {
		return nil
	}
	ranges, err := r.Source.Ranges(ctx, r.Settings.Isolation)
	if slices.ContainsFunc(ranges, func(rg consumer.Range) bool { return rg.From < *rg.Until }) {
		return fmt.Errorf("the first run of the copy to %s found no record, and this bucket has some: %s", r.Topic, target.StartAgainAdvice)
	}
	return err
}

// recorded returns a partition as the snapshot has it.
func (t sourceTopic) recorded(partition int32) (_ snapshot.Partition, known bool) {
	if t.Recorded == nil || int(partition) >= len(t.Recorded.Partitions) {
		return snapshot.Partition{}, false
	}
	return t.Recorded.Partitions[partition], true
}
