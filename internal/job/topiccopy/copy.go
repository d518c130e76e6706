// Package topiccopy replays ranges of one topic into another, exactly once for readers
// that use read_committed.
//
// Each transaction on the target cluster holds some records and the job's progress, which
// goes to the compacted topic [ProgressTopic]. A run first fences every earlier run of its
// job, and only then reads the progress that it resumes from. docs/copy.md describes the
// stored format.
package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
)

// A Job is what one command line copies. Runs with the same Topic, Append, Partitions and
// Shard are one job: each resumes, and fences, the one before it.
type Job struct {
	// Connection is how a client reaches the target cluster.
	Connection []kgo.Opt

	// Topic is the target.
	Topic string

	// Append, unless empty, lets the target hold other records, and names this job.
	Append string

	// Partitions describes the chosen partitions. It is empty for all, and with a plan.
	Partitions string

	// Shards are all those of the plan, if there is one, and Shard is this job's index.
	Shards []consumer.Shard
	Shard  int

	// Settings describes what is read. A rerun with other settings is refused. All shards
	// of a plan have the same.
	Settings string

	// StallTimeout is how long the target, or an earlier shard, may hold the run up. With
	// zero the run waits for ever.
	StallTimeout time.Duration

	Source Source
	Logf   func(format string, args ...any)
}

// A Source is the topic that is copied.
type Source interface {
	// Ranges resolves the job's bounds, each with an end. Only a job's first run needs it.
	Ranges(ctx context.Context) ([]consumer.Range, error)

	// Describe looks at the topic, and fails if it is not the one with this ID, unless that is zero.
	Describe(ctx context.Context, id remotereader.UUID) (SourceTopic, error)

	// Read gives the records of the ranges to w.
	Read(ctx context.Context, ranges []consumer.Range, w *Writer) error
}

// A SourceTopic is what a new target is modelled on.
type SourceTopic struct {
	ID         remotereader.UUID // zero if unknown
	Partitions int32

	// Configs are the topic's settings, if a broker told them.
	Configs map[string]string
}

// Run copies what the job has yet to copy.
func Run(ctx context.Context, job Job) error {
	if job.Topic == ProgressTopic {
		return fmt.Errorf("%s holds the progress of copies, so it cannot be a target", ProgressTopic)
	}
	if err := job.checkPlan(); err != nil {
		return err
	}
	c, err := connect(ctx, job)
	if err != nil {
		return err
	}
	defer c.close()
	r := run{Job: job, cluster: c, log: newProgressLog(c, job.Topic)}
	if err := r.prepare(ctx); err != nil {
		return err
	}
	w, err := newWriter(ctx, c, job.id(job.Shard), r.target, r.log.topic)
	if err != nil {
		return err
	}
	defer w.close()
	if err := r.claim(ctx, w); err != nil {
		return err
	}
	before := w.progress.Records
	err = r.copyInOrder(ctx, w)
	job.Logf("copied %d records to %s in this run, and %d in all", w.committed.Records-before, job.Topic, w.committed.Records)
	return err
}

// id returns the transactional ID of the job, or of another shard of its plan. It is also
// the key of that job's progress, so it must not change.
func (j Job) id(shard int) string {
	id := idPrefix(j.Topic) + "job"
	if j.Append != "" {
		id = idPrefix(j.Topic) + "append=" + j.Append
	}
	switch {
	case j.Shards != nil:
		id += fmt.Sprintf(":shard=%d", shard)
	case j.Partitions != "":
		id += ":partitions=" + j.Partitions
	}
	return id
}

func idPrefix(topic string) string { return "ktier-copy:" + topic + ":" }

// A run is one attempt at a job.
type run struct {
	Job
	cluster *cluster
	log     *progressLog
	target  target

	// planned is what the job is to copy, unless it turns out to have progress after fencing.
	planned progress
}

// prepare settles what to copy, creates the topics, and makes every check that needs no
// fencing, so that a mistaken command line does not stop a copy that is running.
func (r *run) prepare(ctx context.Context) (err error) {
	exists := false
	if r.target, exists, err = r.cluster.describeTarget(ctx, r.Topic); err != nil {
		return err
	}
	resumed := false
	if exists {
		if err := r.log.catchUp(ctx); err != nil {
			return err
		}
		if r.planned, resumed, err = r.saved(); err != nil {
			return err
		}
	}
	if !resumed {
		ranges, err := r.Source.Ranges(ctx)
		if err != nil {
			return err
		}
		r.planned = newProgress(r.Settings, ranges)
	}
	source, err := r.Source.Describe(ctx, r.planned.SourceTopicID)
	if err != nil {
		return err
	}
	r.planned.SourceTopicID = cmp.Or(r.planned.SourceTopicID, source.ID)
	if !exists {
		if r.target, err = r.cluster.createTarget(ctx, r.Topic, source); err != nil {
			return err
		}
	}
	if r.target.id == r.planned.SourceTopicID {
		return fmt.Errorf("the target is the source topic itself (ID %s): give another --to-topic or --to-brokers", r.target.id)
	}
	if err := r.target.check(r.partitionsNeeded()); err != nil {
		return err
	}
	if r.target.partitions != source.Partitions {
		r.Logf("warning: %s has %d partitions and the source has %d; records keep their partition, so new producers will put a key in another",
			r.Topic, r.target.partitions, source.Partitions)
	}
	if r.target.compacted && !(topic{configs: source.Configs}).hasPolicy("compact") {
		r.Logf("warning: %s is compacted, so it will keep only the last record of each key", r.Topic)
	}
	r.planned.TargetTopicID = r.target.id
	return r.checkTargetIsOurs(ctx, r.planned)
}

func (r *run) partitionsNeeded() (n int32) {
	for _, p := range r.planned.Partitions {
		n = max(n, p.Partition+1)
	}
	for _, shard := range r.Shards {
		for _, other := range shard.Ranges {
			n = max(n, other.Partition+1)
		}
	}
	return n
}

// saved returns the progress to resume from, if there is any. A job that has copied
// nothing may start again with other settings.
func (r *run) saved() (p progress, found bool, err error) {
	p, found, err = r.log.lookUp(r.id(r.Shard), r.target.id)
	switch {
	case err != nil || !found || p.Settings == r.Settings:
		return p, found, err
	case p.Records == 0:
		return progress{}, false, nil
	}
	return p, false, fmt.Errorf("%s holds a copy that was made with other settings, %s, and not %s: give those to resume it, "+
		"choose another --to-topic, or give --append NAME to add this copy's records after it", r.Topic, p.Settings, r.Settings)
}

// claim gives w the job's progress as it is now that w has fenced all earlier runs. For a
// new job it stores the ranges, which pins their ends.
func (r *run) claim(ctx context.Context, w *Writer) error {
	if err := r.log.catchUp(ctx); err != nil {
		return err
	}
	p, resumed, err := r.saved()
	switch {
	case err != nil:
		return err
	case !resumed:
		if err := w.begin(ctx, r.planned); err != nil {
			return err
		}
		// Of two jobs that start together, at least one now sees the other.
		if err := r.log.catchUp(ctx); err != nil {
			return err
		}
		return r.checkOtherJobs(r.planned)
	case p.SourceTopicID != r.planned.SourceTopicID && p.SourceTopicID != remotereader.UUID{}:
		return errors.New("another run of this copy has just started, from another topic of the same name")
	case slices.ContainsFunc(p.Partitions, partitionProgress.unfinished):
		r.Logf("resuming the copy to %s after %d records", r.Topic, p.Records)
	default:
		r.Logf("the copy to %s has already finished, at the end that its first run found", r.Topic)
	}
	w.resume(p)
	return nil
}
