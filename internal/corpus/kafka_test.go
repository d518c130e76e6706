package corpus_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/corpus"
	"github.com/ktier/ktier/internal/realkafka"
)

// The digests come from Kafka's Java consumer. Plain franz-go, reading through
// a real broker's tier, must agree with them.
func TestDigestsMatchRealKafka(t *testing.T) {
	realkafka.Require(t)
	c := corpus.Load(t, corpus.KafkaLocal)
	b := realkafka.Start(t, realkafka.Options{Corpus: c, TierDir: c.WriteBucket(t)})
	for _, topic := range c.Topics {
		for _, p := range topic.Partitions {
			for _, committed := range []bool{false, true} {
				got := consume(t, b, topic.Name, p, committed)
				if err := c.Check(topic.Name, p.ID, committed, p.LogStart, p.End, got); err != nil {
					t.Error(err)
				}
			}
		}
	}
}

func consume(t *testing.T, b *realkafka.Broker, topic string, p corpus.Partition, committed bool) []*kgo.Record {
	t.Helper()
	isolation := kgo.ReadUncommitted()
	if committed {
		isolation = kgo.ReadCommitted()
	}
	client, err := kgo.NewClient(append(b.Opts(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {p.ID: kgo.NewOffset().AtStart()}}),
		kgo.FetchIsolationLevel(isolation),
		kgo.KeepControlRecords(), // a marker may be the only sign of the end
	)...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var records []*kgo.Record
	for next := p.LogStart; next < p.End; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("%s/%d at offset %d: %v", topic, p.ID, next, err)
		}
		for r := range fetches.RecordsAll() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}
