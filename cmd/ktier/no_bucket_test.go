package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ktier/ktier/internal/testing/embedded"
)

func TestCheckSaysThatThereIsNoBucket(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 1)
	empty := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("X-Ms-Error-Code", "ContainerNotFound")
		reply.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(reply, "<Error><Code>NoSuchBucket</Code></Error>")
	}))
	defer empty.Close()
	for _, bucket := range []string{"s3://b/?path_style=true&region=us-east-1&", "gs://b/?", "azblob://b/?"} {
		storage := bucket + "anonymous=true&endpoint=" + empty.URL
		w.check().with("--storage", storage).run(t).want(1, "the bucket does not exist")
		w.alone("check").with("--storage", storage).run(t).want(1, "the bucket does not exist")
	}
}
