package topiccopy

import (
	"fmt"

	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

const otherRecordsAdvice = "choose another topiccopy.Options.Topic, delete this one, or give topiccopy.Options.Append to add to it"

// checkTargetIsOurs refuses to begin a copy in a partition that has other records.
// The progress must have been read after the spans, since a job stores it before it writes any record.
func (r *run) checkTargetIsOurs(p progress.Job, spans map[int32]target.Span) error {
	if r.Append != "" || p.MayHaveWritten() {
		return nil
	}
	if err := r.checkOtherJobs(p); err != nil {
		return err
	}
	earlier, _, err := r.log.LookUp(r.id(r.Shard), r.target.ID) // a run of version 1 may have left aborted records
	if err != nil {
		return err
	}
	for _, part := range p.Partitions {
		filled := spans[part.Partition].Start < spans[part.Partition].End
		if filled && part.Unfinished() && earlier.Find(part.Partition) == nil && len(r.shardsBefore(part.Partition)) == 0 {
			return fmt.Errorf("partition %d of %s already holds records that are not from this copy: %s", part.Partition, r.Topic, otherRecordsAdvice)
		}
	}
	return nil
}

// checkOtherJobs refuses to share a partition with any job but the other shards of the plan.
func (r *run) checkOtherJobs(p progress.Job) error {
	if r.Append != "" {
		return nil
	}
	jobs, err := r.log.Others(r.id(r.Shard), r.target.ID)
	if err != nil {
		return err
	}
	for id, other := range jobs {
		if r.Shards != nil && other.Settings == p.Settings {
			continue
		}
		for _, part := range p.Partitions {
			if theirs := other.Find(part.Partition); theirs != nil && part.Unfinished() && (theirs.Unfinished() || theirs.Bytes > 0) {
				return fmt.Errorf("partition %d of %s belongs to another copy, %s (%v): %s", part.Partition, r.Topic, id, other.Settings, otherRecordsAdvice)
			}
		}
	}
	return nil
}
