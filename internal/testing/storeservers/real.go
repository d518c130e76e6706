package storeservers

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strconv"
	"testing"

	"cloud.google.com/go/storage"
	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader/storeurl"
)

// openReal reads a bucket as the command would, and writes to it with the same
// credentials.
func openReal(t testing.TB, storageURL string) backend {
	opened, err := storeurl.Open(t.Context(), storageURL)
	if err != nil {
		t.Fatal(err)
	}
	u, err := url.Parse(storageURL)
	if err != nil {
		t.Fatal(err)
	}
	b := backend{store: opened.Store, prefix: opened.Prefix, root: u.Scheme + "://" + u.Host + "/", query: u.Query()}
	switch u.Scheme {
	case "s3":
		b.writeToS3(realS3Client(t, b.query), u.Host)
	case "gs":
		client, err := storage.NewClient(context.Background())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		b.writeToGCS(client.Bucket(u.Host))
	case "azblob":
		connection := os.Getenv("AZURE_STORAGE_CONNECTION_STRING")
		if connection == "" {
			t.Fatal("uploading to Azure needs AZURE_STORAGE_CONNECTION_STRING")
		}
		b.writeToAzure(containerClient(t, connection, u.Host))
	default:
		t.Fatalf("KTIER_TEST_BUCKETS takes s3, gs and azblob URLs, not %s", u.Scheme)
	}
	return b
}

func realS3Client(t testing.TB, query url.Values) *awss3.Client {
	cfg, err := config.LoadDefaultConfig(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return awss3.NewFromConfig(cfg, func(o *awss3.Options) {
		o.Region = cmp.Or(query.Get("region"), o.Region, region)
		o.UsePathStyle, _ = strconv.ParseBool(query.Get("path_style"))
		if endpoint := query.Get("endpoint"); endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
	})
}

func (b *backend) writeToGCS(bucket *storage.BucketHandle) {
	b.put = func(ctx context.Context, key string, data []byte) error {
		w := bucket.Object(key).NewWriter(ctx)
		w.ChunkSize = 0 // one request, and no 16 MiB buffer
		_, err := w.Write(data)
		return errors.Join(err, w.Close())
	}
	b.remove = func(ctx context.Context, key string) error { return bucket.Object(key).Delete(ctx) }
}
