package topiccopy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/topiccopy/internal/produce"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

// planLife is how long the start of a live source is trusted not to have moved.
const planLife = 10 * time.Second

// A config describes the copy of one topic. Runs with the same Topic, Append, Partitions and Shard
// are one job: each resumes, and fences, the one before it.
type config struct {
	Topic, Append string

	// Partitions describes the chosen partitions. It is empty for all, and with a plan.
	Partitions string

	// Shards are all those of the plan, if there is one, and Shard is this job's index.
	Shards []consumer.Shard
	Shard  int

	Settings    input.Selection
	KeepOffsets bool

	// IsolationChosen says that the user named the level. Otherwise a copy that has begun
	// keeps its own, and a new one refuses read_uncommitted.
	IsolationChosen bool

	// TargetPartitions is the size of a new target. With zero it is the source's, if that is known.
	TargetPartitions int32

	// AllowLoss lets the job go on where deletions in the target hide whether a batch was written.
	AllowLoss bool

	// AbortUndecided says that the source takes a transaction with no marker for aborted.
	AbortUndecided bool

	// StallTimeout is how long an earlier shard may hold the run up. With zero the run waits for ever.
	StallTimeout time.Duration

	Source source
	Log    input.Log
}

// id returns the transactional ID of the job, or of another shard of its plan. It is also
// the key of that job's progress, so it must not change.
func (j config) id(shard int) string {
	id := progress.IDPrefix + j.Topic + ":job"
	if j.Append != "" {
		id = progress.IDPrefix + j.Topic + ":append=" + j.Append
	}
	switch {
	case j.Shards != nil:
		id += fmt.Sprintf(":shard=%d", shard)
	case j.Partitions != "":
		id += ":partitions=" + j.Partitions
	}
	return id
}

// A run is one attempt at a job.
type run struct {
	config
	cluster *target.Cluster
	log     *progress.Log
	room    *produce.Room

	// commitsIn has the rising offsets at which the groups are, by partition.
	commitsIn map[int32][]int64

	source sourceTopic
	target target.Limits
	exists bool

	// planned is what the job is to copy, unless it turns out to have progress after fencing.
	planned   progress.Job
	plannedAt time.Time
	resumed   bool

	// These say what the run did. reached is nil if it failed before it could copy.
	reached      *progress.Job
	copied       int64
	settingsLeft map[string]string
	err          error
}

// plan settles what to copy, and writes nothing.
func (r *run) plan(ctx context.Context) (err error) {
	if err := checkTargetName(r.Topic); err != nil {
		return err
	}
	described, exists, err := r.cluster.Describe(ctx, r.Topic)
	if r.target, r.exists, r.plannedAt = target.NewLimits(described), exists, time.Now(); err == nil && exists {
		err = r.log.CatchUp(ctx)
	}
	if err != nil {
		return err
	}
	if err := r.settleIsolation(); err != nil {
		return err
	}
	saved, resumed, otherSettings := r.saved()
	var id remotereader.UUID
	if resumed {
		id = saved.SourceTopicID
	}
	if r.source, err = r.Source.Describe(ctx, id); !r.source.Untiered {
		err = cmp.Or(otherSettings, err)
	}
	if err != nil {
		return err
	}
	// The target of a topic that was never tiered may since have been filled from elsewhere.
	if r.planned, r.resumed = saved, resumed && (!r.source.Untiered || id == r.source.ID); !r.resumed {
		if err := r.refuseRecreated(); err != nil {
			return err
		}
		ranges, err := r.Source.Ranges(ctx, r.Settings.Isolation)
		if err != nil {
			return err
		}
		r.planned = progress.NewJob(r.Settings, ranges)
		r.planned.KeepOffsets = r.KeepOffsets
	}
	r.planned.SourceTopicID = cmp.Or(r.planned.SourceTopicID, r.source.ID)
	if !exists {
		_, err = r.newTargetsPartitions()
	}
	return cmp.Or(err, r.refuseDeletedRecords(), r.refuseEmptyCopy(ctx))
}

// onlyCreates reports whether there is nothing to write. No progress is then stored, so that another
// copy can fill the target.
func (r *run) onlyCreates() bool {
	return r.source.Untiered && !r.resumed && (!r.KeepOffsets || !r.planned.StartsPastZero() || r.source.Configs.HasPolicy("compact"))
}

// copy copies what the job has yet to copy.
func (r *run) copy(ctx context.Context) error {
	if r.source.Live && !r.resumed && time.Since(r.plannedAt) > planLife { // it has waited for other topics
		if err := r.plan(ctx); err != nil {
			return err
		}
	}
	if err := r.prepare(ctx); err != nil {
		return err
	}
	if r.onlyCreates() {
		r.reached = &r.planned
		return r.finishSettings(ctx)
	}
	m, err := progress.NewCommitter(ctx, r.cluster, r.id(r.Shard), r.log.Topic)
	if err != nil {
		return err
	}
	defer m.Close()
	s, err := produce.NewSender(ctx, r.newTargetLog(), m, r.room)
	if err != nil {
		return err
	}
	defer s.Close()
	s.SoleWriter, s.AllowLoss = r.Append == "", r.AllowLoss
	if err := r.claim(ctx, s); err != nil {
		return err
	}
	before := s.Progress.Records
	err = r.copyInOrder(ctx, s)
	if r.reached, r.copied = new(s.Progress), s.Progress.Records-before; err != nil {
		return err
	}
	for _, part := range s.Progress.Partitions { // an earlier run may have failed on this after its last batch
		if part.Records > 0 {
			if err := s.CheckOffsetsKept(&part); err != nil {
				return err
			}
		}
	}
	if err := r.finishSettings(ctx); err != nil || !s.Progress.HoldsSettings {
		return err
	}
	s.Progress.HoldsSettings = false
	return s.Commit(ctx)
}

func (r *run) newTargetLog() *target.Log {
	return &target.Log{Cluster: r.cluster, Name: r.Topic, ID: r.target.ID, Compacted: r.target.Compacted}
}

// prepare creates the topics, and makes every check that needs no fencing, so that a mistaken
// command line does not stop a copy that is running.
func (r *run) prepare(ctx context.Context) error {
	if err := r.refuseGaps(ctx); err != nil {
		return err
	}
	if err := r.createTarget(ctx); err != nil {
		return err
	}
	if !r.resumed && r.TargetPartitions != 0 && r.TargetPartitions != r.target.Partitions {
		return fmt.Errorf("%s exists with %d partitions, and topiccopy.Options.Partitions is %d", r.Topic, r.target.Partitions, r.TargetPartitions)
	}
	if r.target.ID == r.planned.SourceTopicID {
		return fmt.Errorf("the target is the source topic itself (ID %s): give another topiccopy.Options.Topic or cluster", r.target.ID)
	}
	if err := r.target.Check(r.partitionsNeeded(), r.planned.Unfinished()); err != nil {
		return err
	}
	r.warnOfDifferences()
	r.planned.Partitions = slices.DeleteFunc(r.planned.Partitions, func(p progress.Partition) bool { return p.Partition >= r.target.Partitions })
	if r.planned.TargetTopicID = r.target.ID; r.planned.MayHaveWritten() {
		return nil
	}
	spans, err := r.cluster.Offsets(ctx, r.Topic)
	if err != nil {
		return err
	}
	if r.onlyCreates() {
		for i := range r.planned.Partitions {
			part := &r.planned.Partitions[i]
			part.TargetStart, part.TargetOffset = spans[part.Partition].Start, spans[part.Partition].Start
		}
		return nil
	}
	if !r.resumed {
		r.placeRanges(spans)
	}
	if err := r.log.CatchUp(ctx); err != nil {
		return err
	}
	return r.checkTargetIsOurs(r.planned, spans)
}

func (r *run) warnOfDifferences() {
	if r.target.Partitions < r.source.Partitions || r.target.Partitions > r.source.Partitions && !r.source.AtLeast {
		r.Log.Warnf("%s has %d partitions and the source has %d; records keep their partition, so new producers will put a key in another",
			r.Topic, r.target.Partitions, r.source.Partitions)
	}
	if r.target.Compacted && !r.source.Configs.HasPolicy("compact") {
		r.Log.Warnf("%s is compacted, so it will keep only the last record of each key", r.Topic)
	}
	if r.Settings.Isolation == job.ReadUncommitted {
		r.Log.Warnf("under read_uncommitted, aborted records become committed ones in the target")
	}
}

// newTargetsPartitions never guesses, since a key's partition depends on how many there are.
func (r *run) newTargetsPartitions() (int32, error) {
	needed := r.partitionsNeeded()
	if r.TargetPartitions == 0 && r.source.AtLeast {
		grown := ""
		if r.source.Recorded != nil {
			grown = fmt.Sprintf(", which is more than the snapshot's %d", len(r.source.Recorded.Partitions))
		}
		return 0, fmt.Errorf("%s does not exist, and the bucket cannot show how many partitions the source had, only that it had at least %d%s: "+
			"give the true number with topiccopy.Options.Partitions, so that keys keep their partitions", r.Topic, max(needed, r.source.Partitions), grown)
	}
	partitions := cmp.Or(r.TargetPartitions, r.source.Partitions)
	if r.TargetPartitions != 0 && partitions < needed {
		return 0, fmt.Errorf("topiccopy.Options.Partitions is %d, and the copy needs %d, since each record keeps its partition", partitions, needed)
	}
	return partitions, nil
}

func (r *run) partitionsNeeded() (n int32) {
	for _, p := range r.planned.Partitions {
		if p.Start < p.Until {
			n = max(n, p.Partition+1)
		}
	}
	for _, shard := range r.Shards {
		for _, other := range shard.Ranges {
			n = max(n, other.Partition+1)
		}
	}
	return n
}
