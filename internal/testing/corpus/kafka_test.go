package corpus_test

import (
	"testing"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
)

// The digests come from Kafka's Java consumer. Plain franz-go, reading through
// a real broker's tier, must agree with them.
func TestDigestsMatchRealKafka(t *testing.T) {
	realkafka.Require(t)
	c := corpus.Load(t, corpus.KafkaLocal)
	b := realkafka.Start(t, realkafka.Options{Corpus: c, TierDir: c.WriteBucket(t)})
	for _, topic := range c.Topics {
		for _, committed := range []bool{false, true} {
			got := polltest.Oracle(t, b.Opts(), topic.Name, committed)
			for _, p := range topic.Partitions {
				if err := c.Check(topic.Name, p.ID, committed, p.LogStart, p.End, got[p.ID]); err != nil {
					t.Error(err)
				}
			}
		}
	}
}
