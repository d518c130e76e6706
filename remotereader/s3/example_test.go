package s3_test

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
)

func Example() {
	store, err := s3.Open(context.Background(), "kafka-tier", s3.Options{Region: "eu-west-1"})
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
