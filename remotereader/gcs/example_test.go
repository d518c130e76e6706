package gcs_test

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/gcs"
)

func Example() {
	store, err := gcs.Open(context.Background(), "kafka-tier", gcs.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	reader := aiven.New(store, aiven.Options{Prefix: "tiered/"})
	client, err := consumer.NewClient(reader, kgo.SeedBrokers("localhost:9092"), kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
