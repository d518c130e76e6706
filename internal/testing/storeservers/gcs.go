package storeservers

import (
	"context"
	"net/url"
	"testing"

	"github.com/fsouza/fake-gcs-server/fakestorage"

	"github.com/ktier/ktier/remotereader/gcs"
)

func startFakeGCS(t testing.TB) backend {
	// Without PublicHost, every read through the XML API is not found.
	server, err := fakestorage.NewServerWithOptions(fakestorage.Options{Scheme: "http", Host: "127.0.0.1", PublicHost: "127.0.0.1"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	server.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: bucketName})

	store, err := gcs.Open(t.Context(), bucketName, gcs.Options{Endpoint: server.URL(), Anonymous: true})
	if err != nil {
		t.Fatal(err)
	}
	return backend{
		store: store,
		root:  "gs://" + bucketName + "/",
		query: url.Values{"endpoint": {server.URL()}, "anonymous": {"true"}},
		put: func(_ context.Context, key string, data []byte) error {
			server.CreateObject(fakestorage.Object{ObjectAttrs: fakestorage.ObjectAttrs{BucketName: bucketName, Name: key}, Content: data})
			return nil
		},
	}
}
