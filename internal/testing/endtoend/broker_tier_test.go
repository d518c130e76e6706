package endtoend

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
)

// Here the broker has the recording's tier, so it can serve as the oracle and as the fallback.
func TestRealKafkaWithItsTier(t *testing.T) {
	realkafka.Require(t)
	c := corpus.Load(t, corpus.KafkaLocal)
	broker := realkafka.Start(t, realkafka.Options{Corpus: c, ACLs: true, TierDir: c.WriteBucket(t)})
	t.Run("digests", func(t *testing.T) { digestsMatch(t, c, broker) })
	t.Run("times", func(t *testing.T) { timesMatchListOffsets(t, c, broker) })
	t.Run("the leader decides", func(t *testing.T) { leaderDecides(t, c, broker) }) // last, since it deletes records
}

// The digests come from Kafka's Java consumer. Plain franz-go, reading through
// a real broker's tier, must agree with them.
func digestsMatch(t *testing.T, c *corpus.Cluster, broker *realkafka.Broker) {
	for _, topic := range c.Topics {
		for _, committed := range []bool{false, true} {
			got := polltest.Oracle(t, broker.Opts(), topic.Name, committed)
			for _, p := range topic.Partitions {
				if err := c.Check(topic.Name, p.ID, committed, p.LogStart, p.End, got[p.ID]); err != nil {
					t.Error(err)
				}
			}
		}
	}
}

func timesMatchListOffsets(t *testing.T, c *corpus.Cluster, broker *realkafka.Broker) {
	run := corpusRun{Cluster: c, reader: polltest.CorpusReader(t, c, nil), opts: broker.Opts()}
	random := rand.New(rand.NewPCG(5, 6))
	for _, topic := range c.Topics {
		all := c.Expected(topic.Name, 0, false)
		times := []int64{1, math.MaxInt64 / 2}
		for range 6 {
			times = append(times, all[random.IntN(len(all))].Timestamp+random.Int64N(2))
		}
		for _, millis := range times {
			want := broker.OffsetsAfter(t, topic.Name, millis)
			_, stats := run.read(t, false, kgo.ConsumeTopics(topic.Name), kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(millis)),
				consumer.Until(kgo.NewOffset().At(0)), consumer.ReportLoss(false))
			for _, p := range stats.Partitions {
				if want := want[p.Partition].Offset; p.Position != want {
					t.Errorf("%s-%d at time %d: offset %d, but the broker says %d", p.Topic, p.Partition, millis, p.Position, want)
				}
			}
		}
	}
}

// leaderDecides checks that the broker's ACLs and log start hold for records in the bucket.
func leaderDecides(t *testing.T, c *corpus.Cluster, broker *realkafka.Broker) {
	const topic, period = "overlap", 500 * time.Millisecond
	broker.Allow(t, kadm.OpRead, realkafka.Topic(realkafka.MetadataTopic))
	broker.Allow(t, kadm.OpDescribe, realkafka.Topic(topic))
	client := func(t *testing.T, reader remotereader.RemoteStorageReader, opts ...kgo.Opt) *consumer.Client {
		return polltest.NewClient(t, reader, broker.UserOpts(), append([]kgo.Opt{kgo.ConsumeTopics(topic), polltest.ToEnd, consumer.CheckPeriod(period)}, opts...)...)
	}
	// afterTheLease polls once three check periods have passed. That time is the promise under
	// test: the client may no longer deliver on an older answer, so a longer wait does no harm.
	afterTheLease := func(t *testing.T, cl *consumer.Client) error {
		time.Sleep(3 * period)
		got, err := polltest.UntilError(t, cl)
		if got.Count() > 0 {
			t.Errorf("%d more records were delivered", got.Count())
		}
		return err
	}

	t.Run("Describe is not Read", func(t *testing.T) {
		if err := afterTheLease(t, client(t, polltest.CorpusReader(t, c, nil))); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("Read is revoked", func(t *testing.T) {
		broker.Allow(t, kadm.OpRead, realkafka.Topic(topic))
		cl := client(t, polltest.CorpusReader(t, c, nil))
		polltest.Take(t, cl, 10)
		broker.Revoke(t, kadm.OpRead, realkafka.Topic(topic))
		if err := afterTheLease(t, cl); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("got %v", err)
		}
	})
	broker.Allow(t, kadm.OpRead, realkafka.Topic(topic))
	t.Run("fallback", func(t *testing.T) {
		flaky := memstore.Faulty(file.New(broker.TierDir), func(key string, _, _ int64) memstore.Fault {
			if strings.Contains(key, "/00000000000000000000-") {
				return memstore.Fault{Err: remotereader.ErrMissing}
			}
			return memstore.Fault{}
		})
		cl := client(t, polltest.CorpusReader(t, c, flaky), readCommitted, consumer.CheckPeriod(time.Minute)) // the broker may be slow
		if err := c.Check(topic, 0, true, 0, 1<<62, polltest.Drain(t, cl)[0]); err != nil {
			t.Error(err)
		}
		if s := cl.Stats(); s.Storage.Records == 0 || s.Fallback.Records == 0 {
			t.Errorf("records by source: %+v", s)
		}
	})
	t.Run("DeleteRecords passes the position", func(t *testing.T) {
		cl := client(t, polltest.CorpusReader(t, c, nil), noFallback)
		polltest.Take(t, cl, 10)
		var cut kadm.Offsets
		cut.AddOffset(topic, 0, 2000, -1)
		if deleted, err := broker.Admin().DeleteRecords(t.Context(), cut); err != nil || deleted.Error() != nil {
			t.Fatal(err, deleted.Error())
		}
		if lost, ok := errors.AsType[*consumer.LostError](afterTheLease(t, cl)); !ok || lost.Until != 2000 {
			t.Fatalf("got %v", lost)
		}
		if err := c.Check(topic, 0, false, 2000, 1<<62, polltest.Drain(t, cl)[0]); err != nil {
			t.Error(err)
		}
	})
}
