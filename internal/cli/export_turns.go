package cli

import (
	"slices"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/job/export"
)

// A turnTaker is a destination that wants only a few partitions at a time.
type turnTaker interface {
	Turns(stopped func(export.Partition) bool) []export.Partition
}

// startTurns pauses the partitions whose turn it is not. The function that it returns does so again.
func (p *poller) startTurns(dest turnTaker, ranges []consumer.Range) (update func()) {
	var reading []export.Partition
	for _, r := range ranges {
		reading = append(reading, export.Partition{Topic: r.Topic, Index: r.Partition})
	}
	stopped := func(partition export.Partition) bool {
		key := partitionKey{partition.Topic, partition.Index}
		// The destination keeps what a stopped partition has given it, which must not be records
		// that an unclean election has removed. Only that failure is held with an epoch.
		held, isHeld := p.triage.held[key]
		return p.triage.stopped[key] && (!isHeld || held.Epoch < 0)
	}
	update = func() {
		turns := dest.Turns(stopped)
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
