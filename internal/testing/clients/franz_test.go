package clients

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
)

type franzGo struct{}

func (franzGo) read(t *testing.T, addr string, committed bool, spans []span) (records []*kgo.Record) {
	cl, err := kgo.NewClient(kgo.SeedBrokers(addr), polltest.Isolation(committed), kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	must(t, err)
	defer cl.Close()
	ctx := polltest.Context(t)
	starts, left := make(map[string]map[int32]kgo.Offset), make(map[partitionKey]int64)
	for _, s := range spans {
		start := kgo.NewOffset().AtStart()
		switch s.seek {
		case toOffset:
			start = kgo.NewOffset().At(s.value)
		case toTime:
			found, err := kadm.NewClient(cl).ListOffsetsAfterMilli(ctx, s.value, s.topic)
			must(t, err)
			must(t, found[s.topic][s.partition].Err)
			start = kgo.NewOffset().At(found[s.topic][s.partition].Offset)
		}
		if starts[s.topic] == nil {
			starts[s.topic] = make(map[int32]kgo.Offset)
		}
		starts[s.topic][s.partition], left[s.partitionKey] = start, s.lastOrMarker
	}
	cl.AddConsumePartitions(starts)
	for len(left) > 0 {
		fetches := cl.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if key := (partitionKey{r.Topic, r.Partition}); r.Offset >= left[key] {
				delete(left, key)
			}
		}
	}
	return records
}

func (franzGo) readInGroup(t *testing.T, addr, group, topic string, count int) []*kgo.Record {
	cl, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	must(t, err)
	defer cl.Close()
	records := polltest.Take(t, cl, count)[0]
	must(t, cl.CommitUncommittedOffsets(polltest.Context(t)))
	return records
}
