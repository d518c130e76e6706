package cli

import (
	"slices"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/export"
)

// A turnTaker is a destination that wants only a few partitions at a time.
type turnTaker interface {
	Turns(stateOf func(export.Partition) export.State, mayPause func(export.Partition) bool) []export.Partition
}

// startTurns pauses the partitions whose turn it is not. The function that it returns does so again.
func (p *poller) startTurns(dest turnTaker, ranges []consumer.Range) (update func()) {
	var reading []export.Partition
	for _, r := range ranges {
		reading = append(reading, export.Partition{Topic: r.Topic, Index: r.Partition})
	}
	stateOf := func(partition export.Partition) export.State {
		key := partitionKey{partition.Topic, partition.Index}
		switch held, isHeld := p.triage.held[key]; {
		case !p.triage.stopped[key]:
			return export.Going
		case isHeld && held.Epoch >= 0: // a loss to retention is held with no epoch
			return export.Truncated
		}
		return export.Stopped
	}
	// A paused partition gives up what it has read ahead from storage, but keeps a broker's reply.
	// With many partitions, those would add up to far more than --memory.
	readsStorage := func(partition export.Partition) bool {
		return slices.ContainsFunc(p.client.Stats().Partitions, func(s consumer.PartitionStats) bool {
			return s.Topic == partition.Topic && s.Partition == partition.Index && s.Source == consumer.FromStorage
		})
	}
	update = func() {
		turns := dest.Turns(stateOf, readsStorage)
		if ended := without(reading, turns); len(ended) > 0 {
			p.client.PauseFetchPartitions(ended)
			for topic, partitions := range ended {
				for _, index := range partitions {
					delete(p.triage.stalls, partitionKey{topic, index}) // waiting for a turn is no stall
				}
			}
		}
		if begun := without(turns, reading); len(begun) > 0 {
			p.client.ResumeFetchPartitions(begun)
		}
		reading = turns
	}
	update()
	return update
}

func without(all, others []export.Partition) map[string][]int32 {
	left := make(map[string][]int32)
	for _, partition := range all {
		if !slices.Contains(others, partition) {
			left[partition.Topic] = append(left[partition.Topic], partition.Index)
		}
	}
	return left
}
