package leader

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/remotereader"
)

// A trace rebuilds one partition's lineage with OffsetForLeaderEpoch requests, from the
// newest epoch back. Asked about epoch e, a leader names the greatest epoch it knows that
// is not above e, and the offset at which the next one starts.
type trace struct {
	*query
	ask      int32
	epoch    int32 // the epoch whose start the next reply gives; -1 at first
	reversed Lineage
}

// step takes a reply and reports whether the lineage is complete.
func (t *trace) step(epoch int32, end int64) bool {
	if epoch < 0 {
		return true // the leader knows no such epoch: earlier offsets have no epoch
	}
	if t.epoch >= 0 {
		n := len(t.reversed)
		switch {
		case n == 0 || end < t.reversed[n-1].Offset:
			t.reversed = append(t.reversed, remotereader.EpochStart{Epoch: t.epoch, Offset: end})
		case t.startEpoch < 0:
			return true // asked about an epoch before its first, a leader returns that same epoch
		}
		if end <= t.view.LogStart {
			return true
		}
	}
	if epoch <= max(t.startEpoch, 0) {
		t.reversed = append(t.reversed, remotereader.EpochStart{Epoch: epoch, Offset: t.view.LogStart})
		return true
	}
	t.epoch, t.ask = epoch, epoch-1
	return false
}

// traceLineages fills in each query's lineage. Every request names the same
// leader epoch, so an election part-way fails the query.
func traceLineages(ctx context.Context, broker timed, queries []*query) {
	traces := make(map[Key]*trace)
	for _, q := range queries {
		v, known := &q.view, q.known
		switch {
		case q.err != nil || v.LeaderEpoch < 0:
		case known != nil && known.Partition == v.Partition && known.LeaderEpoch == v.LeaderEpoch &&
			known.Lineage.EndOf(v.LeaderEpoch-1) != Unbounded:
			v.Lineage = known.Lineage
		default:
			traces[v.Key()] = &trace{query: q, ask: v.LeaderEpoch, epoch: -1}
		}
	}
	all := slices.Collect(maps.Values(traces))
	for len(traces) > 0 {
		traces = stepAll(ctx, broker, traces)
	}
	failIfStartMoved(ctx, broker, all)
}

// failIfStartMoved fails the traces during which retention may have changed the replies.
// A leader drops the epochs below its log start, and moves the start of the first that is
// left up to it. An earlier epoch would then seem to reach further than it did, perhaps
// over a dead branch.
func failIfStartMoved(ctx context.Context, broker timed, traces []*trace) {
	var doubtful []*query
	for _, t := range traces {
		if t.err == nil && t.view.Lineage.next(t.view.LogStart) != Unbounded {
			doubtful = append(doubtful, t.query)
		}
	}
	if len(doubtful) == 0 {
		return
	}
	starts := listOffsets(ctx, broker, doubtful, earliest, false)
	for _, q := range doubtful {
		start, err := starts.of(q.view.Key())
		if q.err = err; err == nil && start.Offset >= q.view.Lineage.next(q.view.LogStart) {
			q.err = kerr.OffsetNotAvailable
		}
	}
}

// stepAll makes one request, and returns the traces that need another.
func stepAll(ctx context.Context, broker timed, traces map[Key]*trace) map[Key]*trace {
	asks := make(map[string][]kmsg.OffsetForLeaderEpochRequestTopicPartition)
	for key, t := range traces {
		asks[key.Topic] = append(asks[key.Topic], kmsg.OffsetForLeaderEpochRequestTopicPartition{
			Partition: key.Partition, CurrentLeaderEpoch: t.view.LeaderEpoch, LeaderEpoch: t.ask,
		})
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID = -1
	for name, partitions := range asks {
		req.Topics = append(req.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: name, Partitions: partitions})
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		for _, t := range traces {
			t.err = err
		}
		return nil
	}
	unfinished := make(map[Key]*trace)
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			key := Key{topic.Topic, p.Partition}
			t := traces[key]
			if t == nil {
				continue
			}
			delete(traces, key)
			if t.err = kerr.ErrorForCode(p.ErrorCode); t.err != nil {
				continue
			}
			if t.step(min(p.LeaderEpoch, t.ask), p.EndOffset) {
				slices.Reverse(t.reversed)
				t.view.Lineage = t.reversed
			} else {
				unfinished[key] = t
			}
		}
	}
	for _, t := range traces {
		t.err = errOmitted
	}
	return unfinished
}
