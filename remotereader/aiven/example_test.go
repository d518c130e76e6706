package aiven_test

import (
	"crypto/rsa"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/file"
)

// An encrypted bucket needs each RSA key that the brokers have used, by its ID.
func Example() {
	pem, err := os.ReadFile("k1.pem")
	if err != nil {
		log.Fatal(err)
	}
	key, err := aiven.ParseKey(pem)
	if err != nil {
		log.Fatal(err)
	}
	reader := aiven.New(file.New("/mnt/tier"), aiven.Options{Prefix: "tiered/", Keys: map[string]*rsa.PrivateKey{"k1": key}})
	client, err := consumer.NewClient(reader, kgo.SeedBrokers("localhost:9092"), kgo.ConsumeTopics("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
