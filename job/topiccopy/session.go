package topiccopy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/produce"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

// topicsAtOnce hides the round trips of small topics. Each has a few connections of its own.
const topicsAtOnce = 8

// A session is one call of Run: a run of each topic's job, and then the groups.
type session struct {
	connection   []kgo.Opt // to the target cluster
	stallTimeout time.Duration
	allowLoss    bool
	log          input.Log
	origin       origin
	jobs         []config

	cluster *target.Cluster
	runs    []*run
}

// run first plans every topic, so that most mistakes show before anything is written.
func (s *session) run(ctx context.Context) (result Result, err error) {
	if s.cluster, err = target.Connect(ctx, s.connection, s.stallTimeout, s.log); err != nil {
		return result, err
	}
	defer s.cluster.Close()
	unrecorded, err := s.origin.unrecorded(ctx)
	if err != nil {
		return result, err
	}
	groups, err := s.origin.groups(ctx)
	if err != nil {
		return result, err
	}
	defer s.newRuns(groups).Close()
	s.each(ctx, (*run).plan)
	s.dropEarlierTargets()
	var planned []progress.Job
	var padding int64
	for _, r := range s.runs {
		if r.err == nil {
			planned, padding = append(planned, r.planned), padding+r.paddingLeft()
		}
	}
	announcePadding(s.log, padding)
	if err := s.origin.expect(planned); err != nil {
		return result, err
	}
	s.each(ctx, (*run).copy)

	result = s.describe(unrecorded)
	if ctx.Err() != nil && len(s.runs) > 1 {
		return result, ctx.Err()
	}
	var failures []error
	for _, r := range s.runs {
		if r.err != nil && len(s.runs) > 1 {
			failures = append(failures, fmt.Errorf("topic %s: %w", r.Settings.Topic, r.err))
		} else if r.err != nil {
			failures = append(failures, r.err)
		}
	}
	if len(groups) > 0 && ctx.Err() == nil {
		result.Commits, err = s.moveGroups(ctx)
	} else if len(groups) > 0 {
		err = ctx.Err()
	}
	return result, errors.Join(append(failures, err, s.checkComplete(result))...)
}

// newRuns returns the log that they share.
func (s *session) newRuns(groups []snapshot.Group) *progress.Log {
	var targets []string
	for _, j := range s.jobs {
		targets = append(targets, j.Topic)
	}
	log, shared, commits := progress.NewLog(s.cluster, targets), produce.NewRoom(), commitsByPartition(groups)
	for _, j := range s.jobs {
		s.runs = append(s.runs, &run{config: j, cluster: s.cluster, log: log, room: shared, commitsIn: commits[j.Settings.Topic]})
	}
	return log
}

// each takes a step of every run that has not failed.
func (s *session) each(ctx context.Context, step func(*run, context.Context) error) {
	var running errgroup.Group
	running.SetLimit(topicsAtOnce)
	for _, r := range s.runs {
		running.Go(func() error {
			if r.err == nil {
				if r.err = ctx.Err(); r.err == nil {
					r.err = step(r, ctx)
				}
				if r.err != nil && ctx.Err() == nil && len(s.runs) > 1 {
					s.log.Repeated("topics have failed", fmt.Sprintf("%s has failed, and the other topics go on: %v", r.Settings.Topic, r.err))
				}
			}
			return nil
		})
	}
	_ = running.Wait()
}

// dropEarlierTargets keeps a copy of all topics within one cluster from copying its own targets.
func (s *session) dropEarlierTargets() {
	targets := make(map[StoredTopic]bool)
	for _, r := range s.runs {
		if r.exists && r.Topic != r.Settings.Topic {
			targets[StoredTopic{r.Topic, r.target.ID}] = true
		}
	}
	s.runs = slices.DeleteFunc(s.runs, func(r *run) bool { return targets[StoredTopic{r.Settings.Topic, r.planned.SourceTopicID}] })
}
