package storeurl_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/storeurl"
)

// A service takes its store from one setting, so that it runs on any cloud.
func ExampleOpen() {
	opened, err := storeurl.Open(context.Background(), os.Getenv("TIER_URL"))
	if err != nil {
		log.Println(err)
		return
	}
	defer opened.Close()

	reader := aiven.New(opened.Store, aiven.Options{Prefix: opened.Prefix})
	client, err := consumer.NewClient(reader, kgo.SeedBrokers("localhost:9092"), kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Println(err)
		return
	}
	defer client.Close()
}

func ExampleParse() {
	a, err := storeurl.Parse("s3://tier/ts/?endpoint=http://127.0.0.1:9000&path_style=true")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(a.Bucket, a.Prefix, a.Endpoint, a.PathStyle)
	// Output: tier ts/ http://127.0.0.1:9000 true
}
