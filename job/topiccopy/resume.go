package topiccopy

import (
	"context"
	"errors"
	"fmt"

	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/topiccopy/internal/produce"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/remotereader"
)

// settleIsolation takes the level at which the job, or another shard of its plan, has begun.
// Aborted records become committed ones in the target, so no plan alone can ask for them.
func (r *run) settleIsolation() error {
	if r.IsolationChosen {
		return nil
	}
	for shard := range max(len(r.Shards), 1) {
		p, _, err := r.log.LookUp(r.id(shard), r.target.ID)
		if err != nil {
			return err
		}
		same := r.Settings
		if same.Isolation = p.Settings.Isolation; same == p.Settings && (p.MayHaveWritten() || same.Isolation != job.ReadUncommitted) {
			r.Settings = same
			return nil
		}
	}
	if r.Settings.Isolation == job.ReadUncommitted {
		return errors.New("the plan was made for read_uncommitted, under which aborted records would become committed ones in the target: " +
			"give job.Source.Isolation read_committed to leave them out, or job.Source.Isolation read_uncommitted to copy them")
	}
	return nil
}

// saved returns the progress to resume from, if there is any. A job that has copied
// nothing may start again with other settings.
func (r *run) saved() (p progress.Job, found bool, err error) {
	p, found, err = r.log.LookUp(r.id(r.Shard), r.target.ID)
	switch {
	case err != nil || !found || p.Settings == r.Settings && p.KeepOffsets == r.KeepOffsets:
		return p, found, err
	case !p.MayHaveWritten():
		return progress.Job{}, false, nil
	case p.Settings == r.Settings && p.KeepOffsets: // so a run for all topics can follow one for those that keep theirs
		r.KeepOffsets = true
		return p, true, nil
	case r.KeepOffsets && !p.KeepOffsets:
		return p, false, fmt.Errorf("%s holds a copy that was made without topiccopy.Options.KeepOffsets: leave that out to resume it, or %s", r.Topic, target.StartAgainAdvice)
	}
	return p, false, fmt.Errorf("%s holds a copy that was made with other settings, %v, and not %v: give those to resume it, "+
		"choose another topiccopy.Options.Topic, or give topiccopy.Options.Append to add this copy's records after it", r.Topic, p.Settings, r.Settings)
}

// claim gives s the job's progress as it is now that all earlier runs are fenced.
func (r *run) claim(ctx context.Context, s *produce.Sender) error {
	if err := r.log.CatchUp(ctx); err != nil {
		return err
	}
	p, resumed, err := r.saved()
	switch {
	case err != nil:
		return err
	case !resumed:
		return r.begin(ctx, s)
	case p.SourceTopicID != r.planned.SourceTopicID && p.SourceTopicID != remotereader.UUID{}:
		return errors.New("another run of this copy has just started, from another topic of the same name")
	}
	if s.Progress = p; !p.Unfinished() {
		r.Log.Infof("the copy to %s has already finished, at the end that its first run found", r.Topic)
		return nil
	}
	if p.Version == 1 {
		r.Log.Warnf("an earlier release began this copy, so %s has transactions: read it with read_committed, "+
			"or delete it and copy again if you need to search it by time", r.Topic)
		if err := r.addProducer(ctx, s); err != nil {
			return err
		}
	}
	for i := range s.Progress.Partitions { // the batches that TakeOver passes may have gaps
		s.Progress.Partitions[i].MarkPosition()
	}
	hadPending := s.Progress.HasPending()
	if err := s.TakeOver(ctx); err != nil {
		return s.GiveUp(err)
	}
	r.Log.Infof("resuming the copy to %s after %d records", r.Topic, s.Progress.Records)
	if hadPending {
		return s.Commit(ctx) // this may have finished a partition that another shard waits for
	}
	return nil
}

// begin stores the ranges of a new job, which pins their ends.
func (r *run) begin(ctx context.Context, s *produce.Sender) error {
	s.Progress = r.planned.Clone()
	if err := r.addProducer(ctx, s); err != nil {
		return err
	}
	// Kafka writes a transaction's marker after it has answered the commit, but before it starts
	// the next. So of two jobs that start together, at least one then sees the other.
	for range 2 {
		if err := s.Commit(ctx); err != nil {
			return err
		}
	}
	if err := r.log.CatchUp(ctx); err != nil {
		return err
	}
	return r.checkOtherJobs(r.planned)
}

func (r *run) addProducer(ctx context.Context, s *produce.Sender) (err error) {
	s.Progress.Version = progress.Version
	s.Progress.Producer, err = r.cluster.NewProducerID(ctx)
	return target.ExplainDenial(err, "Write on the topic "+r.Topic)
}
