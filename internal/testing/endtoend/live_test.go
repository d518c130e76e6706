package endtoend

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
	"github.com/ktier/ktier/remotereader/kafkalocal"
)

const livePartitions = 3

// produceLive writes rounds from two transactional producers and a plain one,
// each with its own codec, and then a last record to every partition.
func produceLive(ctx context.Context, base []kgo.Opt, topic string, rounds int, last string) (failure error) {
	var group errgroup.Group
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		opts := append([]kgo.Opt{kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codec),
			kgo.ProducerBatchMaxBytes(8 << 10), kgo.RecordPartitioner(kgo.ManualPartitioner())}, base...)
		if i > 0 {
			opts = append(opts, kgo.TransactionalID(fmt.Sprint(topic, i)))
		}
		cl, err := kgo.NewClient(opts...)
		if err != nil {
			return err
		}
		defer cl.Close()
		random := rand.New(rand.NewPCG(uint64(i), uint64(rounds)))
		group.Go(func() (err error) {
			for round := 0; round < rounds && err == nil; round++ {
				err = produceRound(ctx, cl, random, i > 0)
			}
			return err
		})
		if i == 0 {
			defer func() {
				for p := range int32(livePartitions) {
					failure = errors.Join(failure, cl.ProduceSync(ctx, &kgo.Record{Partition: p, Key: []byte(last)}).FirstErr())
				}
			}()
		}
	}
	return group.Wait()
}

func produceRound(ctx context.Context, cl *kgo.Client, random *rand.Rand, transactional bool) error {
	if transactional {
		if err := cl.BeginTransaction(); err != nil {
			return err
		}
	}
	records := make([]*kgo.Record, 1+random.IntN(500))
	for i := range records {
		records[i] = &kgo.Record{Partition: random.Int32N(livePartitions), Value: batchtest.JSONValue(random, 200)}
	}
	if err := cl.ProduceSync(ctx, records...).FirstErr(); err != nil || !transactional {
		return err
	}
	time.Sleep(100 * time.Millisecond) // for the broker to tier meanwhile
	return cl.EndTransaction(ctx, random.IntN(3) > 0)
}

func TestLiveOnRealKafka(t *testing.T) {
	for _, version := range []string{realkafka.V44, realkafka.V39} {
		t.Run(version, func(t *testing.T) {
			const topic = "live"
			broker := realkafka.Start(t, realkafka.Options{Version: version})
			broker.CreateTieredTopic(t, topic, livePartitions, 32<<10)
			if err := produceLive(polltest.Context(t), broker.Opts(), topic, 10, "first"); err != nil {
				t.Fatal(err)
			}
			for p := range int32(livePartitions) {
				broker.WaitTiered(t, topic, p, 1000)
			}

			// The readers are slower than the producers, so tiering keeps ahead of them.
			ctx := polltest.Context(t)
			var group errgroup.Group
			got, clients := make([]polltest.Records, 2), make([]*consumer.Client, 2)
			for i := range clients {
				got[i] = make(polltest.Records)
				clients[i] = polltest.NewClient(t, kafkalocal.New(file.New(broker.TierDir), kafkalocal.Options{}), broker.Opts(),
					kgo.ConsumeTopics(topic), polltest.Isolation(i == 1), noFallback, consumer.Memory(1<<20), consumer.CheckPeriod(time.Second))
				group.Go(func() error {
					for ended := 0; ended < livePartitions; time.Sleep(20 * time.Millisecond) {
						fetches := clients[i].PollRecords(ctx, 100)
						if got[i].Add(fetches); fetches.Err() != nil {
							return fetches.Err()
						}
						fetches.EachRecord(func(r *kgo.Record) {
							if string(r.Key) == "last" {
								ended++
							}
						})
					}
					return nil
				})
			}
			group.Go(func() error { return produceLive(ctx, broker.Opts(), topic, 20, "last") })
			if err := group.Wait(); err != nil {
				t.Fatal(err)
			}
			for i, cl := range clients {
				polltest.Equal(t, polltest.Oracle(t, broker.Opts(), topic, i == 1), got[i])
				s := cl.Stats()
				t.Logf("committed=%v: storage %+v, broker %+v, skipped %+v", i == 1, s.Storage, s.Broker, s.Skipped)
				if s.Storage.Records < 1000 || s.Broker.Records == 0 || s.Fallback.Records > 0 {
					t.Errorf("records by source: %+v", s)
				}
			}
		})
	}
}

func TestKafkasSayOnRealKafka(t *testing.T) {
	realkafka.Require(t)
	const topic, period = "overlap", 500 * time.Millisecond
	c := corpus.Load(t, corpus.KafkaLocal)
	broker := realkafka.Start(t, realkafka.Options{Corpus: c, ACLs: true, TierDir: c.WriteBucket(t)})
	broker.Allow(t, kadm.OpRead, realkafka.Topic(realkafka.MetadataTopic))
	broker.Allow(t, kadm.OpDescribe, realkafka.Topic(topic))
	client := func(t *testing.T, reader remotereader.RemoteStorageReader, opts ...kgo.Opt) *consumer.Client {
		return polltest.NewClient(t, reader, broker.UserOpts(), append([]kgo.Opt{kgo.ConsumeTopics(topic), polltest.ToEnd, consumer.CheckPeriod(period)}, opts...)...)
	}
	// afterTheLease polls once the stated period is over: whatever the client
	// could ask meanwhile, it may no longer deliver on an older answer.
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
