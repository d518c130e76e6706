// Exactlyonce copies a topic into another, and exits at the end that the input
// had when it started. Processes share the work, and may be added or killed at
// any time: a read_committed consumer of the output sees each record once.
//
// A copy has the key, value, headers and timestamp of its original. It also has
// the same partition, modulo the output's count, so each partition keeps its order.
//
//	go run ./examples/exactlyonce -bucket tier -prefix ts/ -from orders -to orders-copy -id copier-1
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/file"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/s3"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("exactlyonce", flag.ExitOnError)
	var (
		brokers = flags.String("brokers", "127.0.0.1:9092", "seed brokers, with commas between them")
		bucket  = flags.String("bucket", "", "S3 bucket of Aiven's plugin")
		prefix  = flags.String("prefix", "", "the plugin's key.prefix")
		dir     = flags.String("dir", "", "folder of Kafka's LocalTieredStorage, in place of -bucket")
		from    = flags.String("from", "", "topic to read")
		to      = flags.String("to", "", "topic to write")
		id      = flags.String("id", "", "transactional ID, different for each process")
		batch   = flags.Int("batch", 10000, "most records in a transaction")
	)
	_ = flags.Parse(args) // it exits on an error
	if *from == "" || *to == "" || *id == "" {
		return errors.New("give -from, -to and -id")
	}
	reader, err := openTier(ctx, *bucket, *prefix, *dir)
	if err != nil {
		return err
	}

	session, err := consumer.NewGroupTransactSession(reader,
		kgo.SeedBrokers(strings.Split(*brokers, ",")...),
		kgo.ConsumeTopics(*from), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DefaultProduceTopic(*to),
		kgo.ConsumerGroup("copy-"+*from+"-to-"+*to), kgo.TransactionalID(*id),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(samePartition)),
		// These bound how long a dead process holds up its partitions.
		kgo.SessionTimeout(10*time.Second), kgo.TransactionTimeout(10*time.Second),
		consumer.Until(kgo.NewOffset().AtEnd()),
	)
	if err != nil {
		return err
	}
	defer session.Close()

	for {
		fetches := session.PollRecords(ctx, *batch)
		if errors.Is(fetches.Err0(), consumer.ErrDone) {
			log.Printf("done, with %d records from storage", session.Client().Stats().Storage.Records)
			return nil
		}
		for _, e := range fetches.Errors() {
			if isLoss(e.Err) {
				return e.Err // going on would end in success, with records missing
			}
			log.Printf("%s-%d: %v", e.Topic, e.Partition, e.Err) // the client keeps trying
		}
		if err := copyOnce(ctx, session, fetches); err != nil {
			return err
		}
	}
}

func samePartition(string) func(*kgo.Record, int) int {
	return func(r *kgo.Record, partitions int) int { return int(r.Partition) % partitions }
}

// isLoss reports whether retention or an unclean election took records from the input.
func isLoss(err error) bool {
	_, deleted := errors.AsType[*consumer.LostError](err)
	_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
	return deleted || truncated
}

// copyOnce writes one poll in a transaction. If a rebalance aborts that, the
// records are polled again, here or by their partition's new owner.
func copyOnce(ctx context.Context, session *consumer.GroupTransactSession, fetches kgo.Fetches) error {
	if err := session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	for r := range fetches.RecordsAll() {
		copies = append(copies, &kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp, Partition: r.Partition})
	}
	produceErr := session.ProduceSync(ctx, copies...).FirstErr()
	_, err := session.End(ctx, produceErr == nil)
	return errors.Join(produceErr, err)
}

// openTier returns a reader of an S3 bucket, or else of a folder.
func openTier(ctx context.Context, bucket, prefix, dir string) (remotereader.RemoteStorageReader, error) {
	if (bucket == "") == (dir == "") {
		return nil, errors.New("give either -bucket or -dir")
	}
	if dir != "" {
		return kafkalocal.New(file.New(dir), kafkalocal.Options{}), nil
	}
	store, err := s3.Open(ctx, bucket, s3.Options{})
	if err != nil {
		return nil, err
	}
	return aiven.New(store, aiven.Options{Prefix: prefix}), nil
}
