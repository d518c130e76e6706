package s3_test

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/s3"
)

func TestASignedURLIsForTheBucketsRegionAndNeedsNoHeader(t *testing.T) {
	requests := 0
	store := fakeAWS(func(w http.ResponseWriter, _ *http.Request) {
		requests++
		w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
		w.WriteHeader(http.StatusMovedPermanently)
	}).store("tier", awss3.Options{Region: "us-east-1"})
	for _, store := range []*s3.Store{store, store.RequesterPays()} {
		signed, err := store.SignURL(t.Context(), "a/b.log", time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		u, _ := url.Parse(signed)
		q := u.Query()
		if u.Host != "tier.s3.eu-west-1.amazonaws.com" || u.Path != "/a/b.log" || !strings.Contains(q.Get("X-Amz-Credential"), "/eu-west-1/") ||
			q.Get("X-Amz-Expires") != "60" || q.Get("X-Amz-SignedHeaders") != "host" || requests != 1 {
			t.Errorf("after %d requests: %s", requests, signed)
		}
	}
}

func TestAnAnonymousStoreCannotSign(t *testing.T) {
	store := s3.New(awss3.New(awss3.Options{Credentials: aws.AnonymousCredentials{}, BaseEndpoint: new("http://127.0.0.1:1")}), "tier")
	if _, err := store.SignURL(t.Context(), "key", time.Minute); !errors.Is(err, remotereader.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
