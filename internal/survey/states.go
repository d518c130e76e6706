package survey

import (
	"context"
	"errors"
	"time"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/wire/framing"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

const throttlePause = 100 * time.Millisecond

// addStates adds what the metadata topic says, or nothing if it fails.
func addStates(ctx context.Context, cluster *leader.Cluster, shelves map[remotereader.Partition]*shelf) error {
	count, err := cluster.PartitionCount(ctx, segmeta.Topic)
	if err != nil {
		return err
	}
	if count == 0 {
		return errors.New("it has no partitions")
	}
	type partitionID struct {
		topic remotereader.UUID
		index int32
	}
	byID, shards := make(map[partitionID]*shelf), make(map[int32]bool)
	for p, s := range shelves {
		byID[partitionID{p.TopicID, p.Index}], shards[segmeta.PartitionFor(p.TopicID, p.Index, count)] = s, true
	}
	latest := make(map[remotereader.UUID]segmeta.Record)
	for shard := range shards {
		err := replay(ctx, cluster, shard, func(value []byte) error {
			topic, index, err := segmeta.Peek(value)
			if err != nil || byID[partitionID{topic, index}] == nil {
				return err
			}
			r, err := segmeta.Decode(value)
			switch known, ok := latest[r.Segment.ID]; {
			case err != nil || r.Kind == segmeta.KindPartitionDelete:
			case ok:
				known.State = max(known.State, r.State)
				latest[r.Segment.ID] = known
			case r.Kind == segmeta.KindSegment:
				latest[r.Segment.ID] = r
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	for _, r := range latest {
		if r.State == segmeta.DeleteFinished {
			continue
		}
		entry := byID[partitionID{r.Segment.Partition.TopicID, r.Segment.Partition.Index}].entry(r.Segment, Absent)
		entry.State, entry.Epochs = [...]string{"started", "finished", "deleting"}[r.State], []Epoch{}
		entry.fill(r.Segment)
	}
	return nil
}

// replay calls fn with each value in one partition of the metadata topic.
func replay(ctx context.Context, cluster *leader.Cluster, partition int32, fn func(value []byte) error) error {
	v, err := cluster.AwaitView(ctx, leader.Key{Topic: segmeta.Topic, Partition: partition})
	if err != nil {
		return err
	}
	var decoder recordbatch.Decoder
	var slab recordbatch.Slab
	for next := v.LogStart; next < v.HighWatermark; {
		before := next
		reply, err := cluster.Fetch(ctx, v, leader.Fetch{Offset: next, MaxBytes: 1 << 20})
		if err != nil {
			return err
		}
		err = framing.Each(reply.RecordBatches, func(h recordbatch.Header, batch []byte) error {
			slab.Reset()
			if err := decoder.Decode(&slab, batch, next, leader.Unbounded); err != nil {
				return err
			}
			for _, r := range slab.Records {
				if r.Value != nil && !h.Control() {
					if err := fn(r.Value); err != nil {
						return err
					}
				}
			}
			next = max(next, h.LastOffset+1)
			return nil
		})
		if err != nil {
			return err
		}
		if next == before {
			time.Sleep(throttlePause) // a throttled client gets empty replies
		}
	}
	return nil
}
