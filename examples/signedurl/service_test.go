package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader"
)

func TestServiceSignsOneTopic(t *testing.T) {
	// Each object holds its own path.
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("X-Amz-Signature") == "" {
			t.Error("the bucket got an unsigned request")
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(r.URL.Path))
	}))
	defer bucket.Close()
	service := httptest.NewServer(newService(s3.New(s3.Options{
		Region:       "us-east-1",
		BaseEndpoint: &bucket.URL,
		UsePathStyle: true,
		Credentials:  credentials.NewStaticCredentialsProvider("id", "secret", ""),
	}), "tier", "ts/", "my.orders", "token"))
	defer service.Close()

	const segment = "-lZ6vvmajTWKDBUTV6SQAtQ/7/00000000000000001234-adh9f8BMS4anaUnD8KWfWg"
	for _, c := range []struct {
		token, key string
		want       error
	}{
		{"token", "ts/my.orders" + segment + ".log", nil},
		{"token", "ts/my.orders" + segment + ".indexes", nil},
		{"token", "ts/my.orders" + segment + ".rsm-manifest", nil},
		{"wrong", "ts/my.orders" + segment + ".log", remotereader.ErrDenied},
		{"token", "ts/my.orders-eu" + segment + ".log", remotereader.ErrDenied},
		{"token", "ts/my-orders" + segment + ".log", remotereader.ErrDenied},
		{"token", "ts/my.orders" + segment + ".log/../../../pay" + segment + ".log", remotereader.ErrDenied},
	} {
		store := newStore(service.URL, c.token)
		got, err := remotereader.NewBucket(store, remotereader.RetryPolicy{}).ReadAll(t.Context(), c.key, 1000)
		if !errors.Is(err, c.want) || err == nil && string(got) != "/tier/"+c.key {
			t.Errorf("%s with token %q: got %q and %v, want error %v", c.key, c.token, got, err, c.want)
		}
		_ = store.Close()
	}
}
