package consumer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/demo"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/file"
)

func Example() {
	ctx := context.Background()
	store := file.New("/mnt/kafka-tier") // for a bucket, see the packages s3, gcs and azure
	client, err := consumer.NewClient(aiven.New(store, aiven.Options{Prefix: "tiered/"}),
		kgo.SeedBrokers("localhost:9092"),
		kgo.ConsumeTopics("orders"),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(topic string, partition int32, err error) { log.Print(err) })
		fetches.EachRecord(func(r *kgo.Record) { fmt.Println(r.Offset, string(r.Value)) })
	}
}

// A backfill that stops at the end of the topic, and never leans on the brokers.
func ExampleClient_Records() {
	ctx := context.Background()
	cluster, err := demo.Start(ctx, embedded.Options{}) // in place of a real cluster and bucket
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	client, err := consumer.NewClient(cluster.Reader(),
		kgo.SeedBrokers(cluster.Addrs()...),
		kgo.ConsumeTopics("orders"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		consumer.Until(kgo.NewOffset().AtEnd()),
		consumer.Fallback(fallback.Off()),
		consumer.ReuseBuffers(),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	size := 0
	for record, err := range client.Records(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		size += len(record.Value)
	}
	stats := client.Stats()
	fmt.Println(size, "bytes:", stats.Storage.Records, "records from storage and", stats.Broker.Records, "from the broker")
	// Output: 16000000 bytes: 38000 records from storage and 2000 from the broker
}

func ExampleCheck() {
	ctx := context.Background()
	cluster, err := demo.Start(ctx, embedded.Options{}) // in place of a real cluster and bucket
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	// The brokers' key.prefix is "tiered/".
	reader := aiven.New(cluster.Store(), aiven.Options{Prefix: "tiered"})
	report, err := consumer.Check(ctx, reader, kgo.SeedBrokers(cluster.Addrs()...), kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	for _, problem := range report.Problems {
		fmt.Println(problem.Fix)
	}
	// Output: the bucket has the topic elsewhere: use the key prefix "tiered/", not "tiered"
}

// One partition is split in three. Each shard would go to its own machine.
func ExampleNewPlan() {
	ctx := context.Background()
	cluster, err := demo.Start(ctx, embedded.Options{}) // in place of a real cluster and bucket
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	seeds := kgo.SeedBrokers(cluster.Addrs()...)
	plan, err := consumer.NewPlan(ctx, cluster.Reader(), 3, seeds, kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	records := 0
	for _, shard := range plan.Shards {
		client, err := consumer.NewClient(cluster.Reader(), seeds, consumer.ConsumeRanges(shard.Ranges...))
		if err != nil {
			log.Fatal(err)
		}
		for _, err := range client.Records(ctx) {
			if err != nil {
				log.Fatal(err)
			}
			records++
		}
		client.Close()
	}
	fmt.Println(records, "records in", len(plan.Shards), "shards")
	// Output: 50000 records in 3 shards
}

func ExampleClient_Checkpoint() {
	ctx := context.Background()
	cluster, err := demo.Start(ctx, embedded.Options{}) // in place of a real cluster and bucket
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	seeds := kgo.SeedBrokers(cluster.Addrs()...)
	first, err := consumer.NewClient(cluster.Reader(), seeds, kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("read offset", first.PollRecords(ctx, 1).Records()[0].Offset)
	checkpoint, _ := first.Checkpoint() // keep it with WriteFile, or as JSON
	first.Close()

	second, err := consumer.NewClient(cluster.Reader(), seeds, consumer.ConsumeRanges(checkpoint.Shards[0].Ranges...))
	if err != nil {
		log.Fatal(err)
	}
	defer second.Close()
	fmt.Println("resumed at", second.PollRecords(ctx, 1).Records()[0].Offset)
	// Output:
	// read offset 0
	// resumed at 1
}
