// Signedurl lets consumers read one topic from an S3 bucket without holding any
// AWS credentials. The service holds them, and signs only that topic's keys:
//
//	SIGNER_TOKEN=... go run ./examples/signedurl -bucket tier -prefix ts/ -topic orders
//
// A consumer needs only the service's address and the token. This prints one of
// the topic's objects:
//
//	SIGNER_TOKEN=... go run ./examples/signedurl -service http://127.0.0.1:8080 -get KEY
//
// Put the service behind TLS before it listens on more than loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var (
		listen    = flag.String("listen", "127.0.0.1:8080", "address to serve on")
		bucket    = flag.String("bucket", "", "S3 bucket")
		prefix    = flag.String("prefix", "", "the plugin's key.prefix")
		topic     = flag.String("topic", "", "the one topic to sign for")
		pathStyle = flag.Bool("path-style", false, "put the bucket in the path, for compatible servers")
		service   = flag.String("service", "http://127.0.0.1:8080", "the service to ask, with -get")
		get       = flag.String("get", "", "print this object instead of serving")
	)
	flag.Parse()
	token := os.Getenv("SIGNER_TOKEN")
	if token == "" {
		return errors.New("set SIGNER_TOKEN")
	}

	if *get != "" {
		store := newStore(*service, token)
		defer store.Close()
		object, err := remotereader.NewBucket(store, remotereader.RetryPolicy{}).ReadAll(ctx, *get, 1<<30)
		if err == nil {
			_, err = os.Stdout.Write(object)
		}
		return err
	}

	if *bucket == "" || *topic == "" {
		return errors.New("give -bucket and -topic, or -get")
	}
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = *pathStyle })
	server := &http.Server{
		Addr:              *listen,
		Handler:           newService(client, *bucket, *prefix, *topic, token),
		ReadHeaderTimeout: 10 * time.Second,
	}
	log.Printf("signing for topic %s on %s", *topic, *listen)
	return server.ListenAndServe()
}
