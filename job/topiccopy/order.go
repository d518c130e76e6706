package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/job/topiccopy/internal/produce"
)

// shardCheckPeriod is how often a shard that waits for another reads that one's progress.
const shardCheckPeriod = 250 * time.Millisecond

// shardsBefore returns the shards that have lower offsets of a partition than this job has.
func (j config) shardsBefore(partition int32) (shards []int) {
	start := func(shard int) (from int64, has bool) {
		ranges := j.Shards[shard].Ranges
		if i := slices.IndexFunc(ranges, func(r consumer.Range) bool { return r.Partition == partition && r.From < *r.Until }); i >= 0 {
			return ranges[i].From, true
		}
		return 0, false
	}
	if j.Shards == nil {
		return nil
	}
	ours, _ := start(j.Shard)
	for shard := range j.Shards {
		if from, has := start(shard); has && from < ours {
			shards = append(shards, shard)
		}
	}
	return shards
}

// copyInOrder copies the ranges that are left. One that continues another shard's range
// comes after that has been copied, and the rest go first.
func (r *run) copyInOrder(ctx context.Context, s *produce.Sender) error {
	for {
		err := s.Pad(ctx, r.target)
		if left := s.Progress.RangesLeft(); err == nil && len(left) == 0 {
			return nil
		} else if err == nil {
			err = r.copyReady(ctx, s, left)
		}
		if errors.Is(err, produce.ErrOvertaken) {
			r.Log.Infof("%v, so the copy goes on after that", produce.ErrOvertaken)
			err = s.Commit(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// copyReady copies those of the ranges whose turn it is.
func (r *run) copyReady(ctx context.Context, s *produce.Sender, left []consumer.Range) error {
	ranges, err := r.awaitTurn(ctx, left)
	if err != nil {
		return err
	}
	if err := s.SkipToEnds(ctx); err != nil {
		return err
	}
	for _, rg := range ranges {
		if err := s.CheckOffsetsKept(s.Progress.Find(rg.Partition)); err != nil {
			return err
		}
	}
	others, err := r.log.BytesOfOthers(r.id(r.Shard), r.target.ID)
	if err != nil {
		return err
	}
	if err := r.Source.Begin(ctx, ranges); err != nil {
		return err
	}
	return s.Copy(ctx, produce.Task{Source: r.Source, Ranges: ranges, Target: r.target, BytesOfOthers: others, Commits: r.commitsIn, WatchUndecided: r.AbortUndecided})
}

// awaitTurn waits until some of the ranges have no unfinished shard before them, and
// returns those. It gives up once the shards that it waits for have stalled.
func (r *run) awaitTurn(ctx context.Context, ranges []consumer.Range) (ready []consumer.Range, err error) {
	before := make(map[int32][]int)
	for _, rg := range ranges {
		before[rg.Partition] = r.shardsBefore(rg.Partition)
	}
	var lastSeen int64 = -1
	var lastChange time.Time
	for {
		var waitingFor string
		var seen int64 // grows whenever one of those shards commits
		for _, rg := range ranges {
			blocked := false
			for _, shard := range before[rg.Partition] {
				p, _, err := r.log.LookUp(r.id(shard), r.target.ID)
				if err != nil {
					return nil, err
				}
				if part := p.Find(rg.Partition); part == nil || part.Unfinished() || p.Settings != r.Settings {
					blocked, seen = true, max(seen, r.log.Offset(r.id(shard)))
					waitingFor = cmp.Or(waitingFor, fmt.Sprintf("shard %d to copy its part of partition %d", shard, rg.Partition))
				}
			}
			if !blocked {
				ready = append(ready, rg)
			}
		}
		switch {
		case len(ready) > 0:
			return ready, nil
		case lastChange.IsZero():
			r.Log.Infof("waiting for %s, which keeps the records in order", waitingFor)
			fallthrough
		case seen != lastSeen:
			lastSeen, lastChange = seen, time.Now()
		case r.StallTimeout > 0 && time.Since(lastChange) > r.StallTimeout:
			return nil, fmt.Errorf("waited for %s, which has not advanced for %v (consumer.StallTimeout): run that shard, and then this one again",
				waitingFor, r.StallTimeout)
		}
		if !await.Sleep(ctx, shardCheckPeriod) {
			return nil, ctx.Err()
		}
		if err := r.log.CatchUp(ctx); err != nil {
			return nil, err
		}
	}
}
