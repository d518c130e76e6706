// Group is a service in a consumer group. It prints each record, and commits
// what it has printed before it gives a partition up. Start several to share a
// topic:
//
//	go run ./examples/group -bucket tier -prefix ts/ -topic orders -group printer
//
// Apart from the constructor, this is an ordinary franz-go service.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/file"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/s3"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("group", flag.ExitOnError)
	var (
		brokers = flags.String("brokers", "127.0.0.1:9092", "seed brokers, with commas between them")
		bucket  = flags.String("bucket", "", "S3 bucket of Aiven's plugin")
		prefix  = flags.String("prefix", "", "the plugin's key.prefix")
		dir     = flags.String("dir", "", "folder of Kafka's LocalTieredStorage, in place of -bucket")
		topic   = flags.String("topic", "", "topic to read")
		group   = flags.String("group", "printer", "consumer group")
		kip848  = flags.Bool("kip-848", false, "let the broker assign the partitions (Kafka 4.0 and later)")
	)
	_ = flags.Parse(args) // it exits on an error
	reader, err := openTier(ctx, *bucket, *prefix, *dir)
	if err != nil {
		return err
	}

	opts := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(*brokers, ",")...), kgo.ConsumeTopics(*topic), kgo.ConsumerGroup(*group),
		kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(),
		consumer.OnSwitch(func(s consumer.Switch) { log.Print(s) }),
	}
	if *kip848 {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	client, err := consumer.NewClient(reader, opts...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	for {
		fetches := client.PollRecords(ctx, 100)
		for r := range fetches.RecordsAll() {
			if _, err := fmt.Fprintf(out, "%d %d %s\n", r.Partition, r.Offset, r.Value); err != nil {
				return err
			}
			client.MarkCommitRecords(r)
		}
		if ctx.Err() != nil {
			return nil
		}
		fetches.EachError(func(topic string, partition int32, err error) { log.Printf("%s-%d: %v", topic, partition, err) })
		client.AllowRebalance()
	}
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
