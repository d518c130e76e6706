package azure_test

import (
	"context"
	"log"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/azure"
)

func Example() {
	credential, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		log.Fatal(err)
	}
	store, err := azure.Open(context.Background(), "kafka-tier", azure.Options{Account: "example", Credential: credential})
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
