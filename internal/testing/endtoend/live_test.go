package endtoend

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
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
	return cl.EndTransaction(ctx, random.IntN(3) > 0)
}

func TestLiveOnRealKafka(t *testing.T) {
	for _, version := range []string{realkafka.V44, realkafka.V39} {
		t.Run(version, func(t *testing.T) {
			broker := realkafka.Start(t, realkafka.Options{Version: version, ACLs: true})
			t.Run("readers behind the tiering", func(t *testing.T) { readWhileTiering(t, broker) })
			t.Run("the rig", func(t *testing.T) {
				checkTiering(t, broker)
				checkACLs(t, broker, "small", 0)
				checkEmptyMetadataTopic(t, broker)
			})
		})
	}
}

// A liveReader keeps what a client has polled.
type liveReader struct {
	*consumer.Client
	got   polltest.Records
	ended int // the partitions whose last record has come
}

// readUpTo polls until it has so many records in all, or every partition has ended.
func (r *liveReader) readUpTo(ctx context.Context, records int) error {
	for r.got.Count() < records && r.ended < livePartitions {
		fetches := r.PollRecords(ctx, 100)
		if r.got.Add(fetches); fetches.Err() != nil {
			return fetches.Err()
		}
		fetches.EachRecord(func(record *kgo.Record) {
			if string(record.Key) == "last" {
				r.ended++
			}
		})
	}
	return nil
}

// readWhileTiering writes in waves. During each, the readers take less than is written, and
// the broker moves the wave before to its tier. During the last, the readers catch up.
func readWhileTiering(t *testing.T, broker *realkafka.Broker) {
	const topic, waves, readPerWave = "live", 4, 1000
	broker.CreateTieredTopic(t, topic, livePartitions, 32<<10)
	if err := produceLive(polltest.Context(t), broker.Opts(), topic, 10, "first"); err != nil {
		t.Fatal(err)
	}
	for p := range int32(livePartitions) {
		broker.WaitTiered(t, topic, p, 1000)
	}

	readers := make([]*liveReader, 2)
	for i := range readers {
		readers[i] = &liveReader{got: make(polltest.Records), Client: polltest.NewClient(t,
			kafkalocal.New(file.New(broker.TierDir), kafkalocal.Options{}), broker.Opts(),
			kgo.ConsumeTopics(topic), polltest.Isolation(i == 1), noFallback, consumer.Memory(1<<20), consumer.CheckPeriod(time.Second))}
	}
	wave := func(lastKey string, readUpTo int) {
		group, ctx := errgroup.WithContext(polltest.Context(t))
		for _, r := range readers {
			group.Go(func() error { return r.readUpTo(ctx, readUpTo) })
		}
		group.Go(func() error { return produceLive(ctx, broker.Opts(), topic, 5, lastKey) })
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	for n := 1; n < waves; n++ {
		ends, err := broker.Admin().ListEndOffsets(t.Context(), topic)
		if err := errors.Join(err, ends.Error()); err != nil {
			t.Fatal(err)
		}
		wave("more", n*readPerWave)
		for p, end := range ends[topic] {
			broker.WaitTiered(t, topic, p, end.Offset)
		}
	}
	wave("last", math.MaxInt)

	for i, r := range readers {
		polltest.Equal(t, polltest.Oracle(t, broker.Opts(), topic, i == 1), r.got)
		s := r.Stats()
		t.Logf("committed=%v: storage %+v, broker %+v, skipped %+v", i == 1, s.Storage, s.Broker, s.Skipped)
		if s.Storage.Records < 1000 || s.Broker.Records == 0 || s.Fallback.Records > 0 {
			t.Errorf("records by source: %+v", s)
		}
	}
}
