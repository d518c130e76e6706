package topiccopy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/remotereader"
)

// A Result says what the targets hold, and what a run did.
type Result struct {
	// Records is how many this run copied, and Total how many all runs of this copy or shard have.
	Records int64 `json:"records"`
	Total   int64 `json:"total"`

	// Resumed says that an earlier run had fixed the offsets of some topic.
	Resumed bool `json:"resumed"`

	Topics  []TopicResult  `json:"topics"`
	Commits []CommitResult `json:"commits,omitempty"`

	// LeftOut are the topics that the bucket has and the snapshot lacks, with AllTopics. Each was either
	// created after the snapshot, or deleted before it.
	LeftOut []StoredTopic `json:"left_out,omitempty"`
}

// A StoredTopic is one of the topics that have had a name.
type StoredTopic struct {
	Topic string            `json:"topic"`
	ID    remotereader.UUID `json:"topic_id,omitzero"`
}

// A TopicResult is how far the copy of a topic has come.
type TopicResult struct {
	Source string `json:"source"`
	Target string `json:"target"`

	// Err is why the copy is not finished. Partitions is nil if it failed before it could copy.
	Err        error             `json:"-"`
	Partitions []PartitionResult `json:"partitions"`

	// NeverTiered says that the snapshot has the topic, and the bucket does not.
	NeverTiered bool `json:"never_tiered,omitempty"`

	// SettingsLeft are those of the source that the user has yet to give the target: a retention that
	// would delete records at once, or any that were needed to copy into a topic of the user's own.
	SettingsLeft map[string]string `json:"settings_left,omitempty"`
}

// A PartitionResult is what all runs have copied of a partition.
type PartitionResult struct {
	Partition int32 `json:"partition"`

	// Copied is the source's offsets that are done with, and Finished says that none is left.
	Copied   Span `json:"copied"`
	Finished bool `json:"finished"`

	// Records is how many it has got, or -1 if an earlier release began the copy. MaxTimestamp is
	// the latest of theirs in milliseconds, or -1.
	Records      int64 `json:"records"`
	MaxTimestamp int64 `json:"max_timestamp"`

	// TargetEnd is the target's offset after the last of them.
	TargetEnd int64 `json:"target_end"`

	// Lost are the source's offsets whose records, if they had any, the target will not get.
	Lost []Span `json:"lost,omitempty"`
}

// A Span is the offsets [From, Until). Until is [UnknownEnd] where nothing shows how far it goes.
type Span struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`
}

// UnknownEnd is the greatest integer that every reader of JSON keeps exact.
const UnknownEnd = tier.OpenEnd

// String returns the first and the last offset.
func (s Span) String() string {
	switch {
	case s.From >= s.Until:
		return "none"
	case s.Until == UnknownEnd:
		return fmt.Sprintf("%d and later", s.From)
	}
	return fmt.Sprintf("%d-%d", s.From, s.Until-1)
}

func (s *session) describe(unrecorded []StoredTopic) (result Result) {
	used := make(map[remotereader.UUID]bool)
	for _, r := range s.runs {
		t := TopicResult{Source: r.Settings.Topic, Target: r.Topic, Err: r.err, NeverTiered: r.source.Untiered, SettingsLeft: r.settingsLeft}
		if used[r.target.ID] = r.exists; r.reached != nil { // the new cluster may tier to the same bucket
			result.Records, result.Total, result.Resumed = result.Records+r.copied, result.Total+r.reached.Records, result.Resumed || r.resumed
			used[r.reached.SourceTopicID], t.Partitions = true, []PartitionResult{}
			for _, part := range r.reached.Partitions {
				t.Partitions = append(t.Partitions, r.describe(part))
			}
		}
		result.Topics = append(result.Topics, t)
	}
	result.LeftOut = slices.DeleteFunc(unrecorded, func(t StoredTopic) bool { return t.ID != remotereader.UUID{} && used[t.ID] })
	return result
}

func (r *run) describe(part progress.Partition) PartitionResult {
	p := PartitionResult{
		Partition: part.Partition, Copied: Span{part.Start, max(part.From, part.Start)}, Finished: !part.Unfinished(),
		Records: part.Records, MaxTimestamp: cmp.Or(part.Newest, -1), TargetEnd: part.TargetOffset, Lost: r.lostBySnapshot(part),
	}
	if r.reached.Uncounted {
		p.Records = -1
	}
	for _, l := range part.Lost {
		p.Lost = append(p.Lost, Span{l.From, l.Until})
	}
	p.Lost = merge(p.Lost)
	return p
}

// lostBySnapshot returns the offsets that were asked for, and that the bucket lacks on either side of a range.
func (r *run) lostBySnapshot(part progress.Partition) (lost []Span) {
	if r.source.Recorded == nil {
		return nil
	}
	was, known := r.source.recorded(part.Partition)
	asked := Span{was.Start, was.End}
	if r.source.Outlives {
		asked.From = min(asked.From, part.Start)
	}
	if !known || part.Until > was.End { // the log went on after the snapshot, and its last segment is never tiered
		asked.Until = UnknownEnd
	}
	from, until := r.Settings.From, r.Settings.Until
	if from.Kind == job.AtOffset {
		asked.From = max(asked.From, from.Value)
	} else if from.Kind != job.AtStart && (part.Start < part.Until || part.Start != was.End) {
		asked.From = part.Start
	}
	if until.Kind == job.AtOffset {
		asked.Until = min(asked.Until, until.Value)
	} else if !r.source.PastTier(part.Partition) && part.Start == part.Until {
		return nil
	} else if !r.source.PastTier(part.Partition) {
		asked.Until = part.Until
	}
	return merge([]Span{{asked.From, min(part.Start, asked.Until)}, {max(part.Until, asked.From), asked.Until}})
}

// merge returns the same offsets in order, in as few spans as there can be.
func merge(spans []Span) (merged []Span) {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	for _, s := range spans {
		switch last := len(merged) - 1; {
		case s.From >= s.Until:
		case last >= 0 && s.From <= merged[last].Until:
			merged[last].Until = max(merged[last].Until, s.Until)
		default:
			merged = append(merged, s)
		}
	}
	return merged
}

// checkComplete fails for the losses that the user has not accepted. Holes and undecided transactions
// have been, or the copy would have stopped at them.
func (s *session) checkComplete(result Result) error {
	partitions, untiered := 0, 0
	for _, r := range s.runs {
		if r.reached == nil {
			continue
		}
		before := partitions
		for _, part := range r.reached.Partitions {
			partitions += min(len(r.lostBySnapshot(part)), 1)
		}
		if r.source.Untiered && partitions > before {
			untiered++
		}
	}
	var faults []string
	for i, n := range []int{partitions, untiered, len(result.LeftOut)} {
		if n > 0 {
			faults = append(faults, fmt.Sprintf("%s: %d", []string{"partitions with offsets that the bucket lacks", "topics that were never tiered", "topics that the snapshot lacks"}[i], n))
		}
	}
	switch text := strings.Join(faults, "; "); {
	case text == "":
	case s.allowLoss:
		s.log.Warnf("%v (%s)", ErrIncomplete, text)
	default:
		return fmt.Errorf("%w (%s): the report names them, and job.Source.AllowLoss accepts that", ErrIncomplete, text)
	}
	return nil
}
