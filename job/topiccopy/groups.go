package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/job/commits"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/snapshot"
)

// groupsAtOnce is how many commit at the same time.
const groupsAtOnce = 16

// A CommitResult says what became of a group's commit in one partition.
type CommitResult struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"` // the target
	Partition int32  `json:"partition"`

	// Source is the commit in the source, and Target that in the target, or -1 after [NotMoved].
	Source  int64   `json:"source"`
	Target  int64   `json:"target"`
	Outcome Outcome `json:"outcome"`
}

// An Outcome says where a group goes on.
type Outcome string

// The outcomes. Under PastEnd, the group has read records that the target lacks. Under BeforeStart,
// the target lacks offsets that the group had yet to read. Under Earlier, the source has lost the
// commit's offset since it was copied, so the group goes on at a record that is known to be no later.
const (
	SameRecord  Outcome = "same_record"
	PastEnd     Outcome = "past_end"
	BeforeStart Outcome = "before_start"
	Earlier     Outcome = "earlier"
	AlreadyPast Outcome = "already_past"
	NotMoved    Outcome = "not_moved"
)

// commitsByPartition returns the rising offsets at which some group is, by topic and partition.
func commitsByPartition(groups []snapshot.Group) map[string]map[int32][]int64 {
	all := make(map[string]map[int32][]int64)
	for _, g := range groups {
		for _, c := range g.Commits {
			if all[c.Topic] == nil {
				all[c.Topic] = make(map[int32][]int64)
			}
			all[c.Topic][c.Partition] = append(all[c.Topic][c.Partition], c.Offset)
		}
	}
	for _, partitions := range all {
		for partition, offsets := range partitions {
			slices.Sort(offsets)
			partitions[partition] = slices.Compact(offsets)
		}
	}
	return all
}

// moveGroups commits for the groups in each topic whose copy is finished.
func (s *session) moveGroups(ctx context.Context) (results []CommitResult, err error) {
	groups, err := s.origin.groups(ctx) // which may have gone on during the copy
	if err != nil {
		return nil, err
	}
	places, err := s.translateAll(ctx, commitsByPartition(groups))
	failures := []error{err}
	var names []string
	for _, g := range groups {
		names = append(names, g.Name)
	}
	var live map[string]bool
	var current map[string]kadm.Offsets
	err = s.cluster.Retry(ctx, "looking at the groups", func(ctx context.Context) (err error) {
		if live, err = commits.Groups(ctx, s.cluster.Admin); err == nil {
			current, err = commits.Fetch(ctx, s.cluster.Admin, names)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(append(failures, explainGroupDenial(err))...)
	}
	runs := make(map[string]*run)
	for _, r := range s.runs {
		runs[r.Settings.Topic] = r
	}
	var moving errgroup.Group
	moving.SetLimit(groupsAtOnce)
	moved, refusals := make([][]CommitResult, len(groups)), make([]error, len(groups))
	for i, g := range groups {
		moving.Go(func() error {
			var changes kadm.Offsets
			moved[i], changes = chooseCommits(g, runs, places, current[g.Name])
			if refusals[i] = s.commitFor(ctx, g.Name, changes, live[g.Name]); refusals[i] != nil {
				for j := range moved[i] {
					moved[i][j].Target, moved[i][j].Outcome = -1, NotMoved
				}
			}
			return nil
		})
	}
	_ = moving.Wait()
	results = slices.Concat(moved...)
	return results, errors.Join(slices.Concat(failures, refusals, []error{s.judgeCommits(results)})...)
}

// translateAll returns the place of each commit that has one.
func (s *session) translateAll(ctx context.Context, offsets map[string]map[int32][]int64) (map[position]place, error) {
	var translating errgroup.Group
	translating.SetLimit(topicsAtOnce)
	found, failures := make([]map[position]place, len(s.runs)), make([]error, len(s.runs))
	for i, r := range s.runs {
		if r.err == nil && offsets[r.Settings.Topic] != nil {
			translating.Go(func() error {
				r.warnOfLaterRecords(ctx)
				found[i], failures[i] = r.translate(ctx, offsets[r.Settings.Topic])
				return nil
			})
		}
	}
	_ = translating.Wait()
	places := make(map[position]place)
	for _, some := range found {
		maps.Copy(places, some)
	}
	return places, errors.Join(failures...)
}

// warnOfLaterRecords names what a live source has got since the copy's end was fixed. A group that
// is moved will never read it.
func (r *run) warnOfLaterRecords(ctx context.Context) {
	if !r.source.Live || r.Settings.Until.Kind != job.AtEnd {
		return
	}
	ranges, err := r.Source.Ranges(ctx, r.Settings.Isolation)
	if err != nil {
		r.Log.Warnf("it is unknown whether %s has records from after the copy's first run: %v", r.Settings.Topic, err)
	}
	for _, now := range ranges {
		if part := r.reached.Find(now.Partition); part != nil && part.Until < *now.Until {
			r.Log.Repeated("partitions have records from after the copy's first run", fmt.Sprintf(
				"offsets %v of %s-%d were written after the copy's first run, so %s lacks them, and a group that goes on there will not read them",
				Span{part.Until, *now.Until}, now.Topic, now.Partition, r.Topic))
		}
	}
}

// chooseCommits returns what a group is to commit. It only ever moves forward, so running a copy
// again does not take back what the group has read in the target.
func chooseCommits(g snapshot.Group, runs map[string]*run, places map[position]place, current kadm.Offsets) (results []CommitResult, changes kadm.Offsets) {
	for _, c := range g.Commits {
		r := runs[c.Topic]
		if r == nil || r.reached != nil && r.Partitions != "" && r.reached.Find(c.Partition) == nil { // another job's
			continue
		}
		result := CommitResult{Group: g.Name, Topic: r.Topic, Partition: c.Partition, Source: c.Offset, Target: -1, Outcome: NotMoved}
		if to, found := places[position{c.Topic, c.Partition, c.Offset}]; found {
			result.Target, result.Outcome = to.offset, to.outcome
			if now, exists := current.Lookup(r.Topic, c.Partition); exists && now.At > to.offset {
				result.Target, result.Outcome = now.At, AlreadyPast
			} else if !exists || now.At < to.offset {
				// With the source's leader epoch, a consumer would take the target's log for a truncated one.
				changes.Add(kadm.Offset{Topic: r.Topic, Partition: c.Partition, At: to.offset, LeaderEpoch: -1, Metadata: c.Metadata})
			}
		}
		results = append(results, result)
	}
	return results, changes
}

func (s *session) commitFor(ctx context.Context, group string, changes kadm.Offsets, live bool) (err error) {
	if !live && len(changes) > 0 {
		err = s.cluster.Retry(ctx, fmt.Sprintf("committing for the group %q", group), func(ctx context.Context) error {
			committed, err := s.cluster.Admin.CommitOffsets(ctx, group, changes)
			return cmp.Or(err, committed.Error())
		})
	}
	if live || errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
		return fmt.Errorf("the group %q has live members in the target cluster, so it is not moved: stop them and run the copy again, or leave the group out", group)
	}
	return explainGroupDenial(err)
}

func explainGroupDenial(err error) error {
	if errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("%w; the target's user needs Read on the groups and their topics", err)
	}
	return err
}

// judgeCommits warns of each commit that is not at the same record.
func (s *session) judgeCommits(results []CommitResult) error {
	var failures []error
	for _, c := range results {
		at := fmt.Sprintf("the commit of %q for %s-%d, at offset %d of the source,", c.Group, c.Topic, c.Partition, c.Source)
		switch c.Outcome {
		case PastEnd:
			s.log.Repeated("commits past what was copied", at+" is past what was copied, so it goes to the end")
		case BeforeStart:
			s.log.Repeated("commits before what was copied", at+" is before what was copied, so it goes to the start")
		case AlreadyPast:
			s.log.Repeated("commits that are further on in the target", at+" is not used, since the group is already further on in the target")
		case Earlier:
			if text := at + " is no longer in the source's log, so the group may read some records again"; s.allowLoss {
				s.log.Warn(text)
			} else {
				failures = append(failures, errors.New(text+"; job.Source.AllowLoss accepts that"))
			}
		}
	}
	return errors.Join(failures...)
}
