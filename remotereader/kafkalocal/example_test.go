package kafkalocal_test

import (
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/file"
	"github.com/ktier/ktier/remotereader/kafkalocal"
)

func Example() {
	reader := kafkalocal.New(file.New("/var/lib/kafka-tier"), kafkalocal.Options{}) // rsm.config.dir
	client, err := consumer.NewClient(reader, kgo.SeedBrokers("localhost:9092"), kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
