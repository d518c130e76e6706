package storeservers

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/ktier/ktier/remotereader/s3"
	"github.com/ktier/ktier/remotereader/signedurl"
)

const (
	bucketName = "ktier"
	region     = "us-east-1"
)

// An s3Server is a loopback server with one identity.
type s3Server struct{ endpoint, accessKey, secretKey string }

func (s s3Server) credentials() aws.CredentialsProvider {
	return credentials.NewStaticCredentialsProvider(s.accessKey, s.secretKey, "")
}

func (s s3Server) client(t testing.TB) *awss3.Client {
	return awss3.New(awss3.Options{
		Region:       region,
		BaseEndpoint: &s.endpoint,
		UsePathStyle: true,
		Credentials:  s.credentials(),
		HTTPClient:   uploadClient(t),
	})
}

func uploadClient(t testing.TB) *http.Client {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func (s s3Server) backend(t testing.TB) backend {
	store, err := s3.Open(t.Context(), bucketName, s3.Options{Region: region, Endpoint: s.endpoint, PathStyle: true, Credentials: s.credentials()})
	if err != nil {
		t.Fatal(err)
	}
	return backend{
		store: store,
		root:  "s3://" + bucketName + "/",
		query: url.Values{"endpoint": {s.endpoint}, "region": {region}, "path_style": {"true"}},
		env: []string{
			"AWS_ACCESS_KEY_ID=" + s.accessKey,
			"AWS_SECRET_ACCESS_KEY=" + s.secretKey,
			"AWS_SESSION_TOKEN=",
			"AWS_PROFILE=",
			"AWS_DEFAULT_PROFILE=",
			"AWS_DEFAULTS_MODE=",
			"AWS_EC2_METADATA_DISABLED=true",
			"AWS_CONFIG_FILE=" + os.DevNull,
			"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		},
	}
}

func newFakeS3(t testing.TB) (s3Server, backend) {
	memory := s3mem.New()
	if err := memory.CreateBucket(bucketName); err != nil {
		t.Fatal(err)
	}
	listener := httptest.NewServer(gofakes3.New(memory).Server())
	t.Cleanup(listener.Close)

	server := s3Server{listener.URL, "test", "test"}
	b := server.backend(t)
	b.put = func(_ context.Context, key string, data []byte) error {
		_, err := memory.PutObject(bucketName, key, map[string]string{}, bytes.NewReader(data), int64(len(data)), nil)
		return err
	}
	return server, b
}

func startFakeS3(t testing.TB) backend {
	_, b := newFakeS3(t)
	return b
}

func startSignedURLs(t testing.TB) backend {
	server, b := newFakeS3(t)
	return backend{store: signedurl.New(presign(server.client(t)), signedurl.Options{}), put: b.put}
}

func presign(client *awss3.Client, opts ...func(*awss3.PresignOptions)) signedurl.SignFunc {
	signer := awss3.NewPresignClient(client, opts...)
	return func(ctx context.Context, key string) (string, error) {
		request, err := signer.PresignGetObject(ctx, &awss3.GetObjectInput{Bucket: new(bucketName), Key: &key})
		if err != nil {
			return "", err
		}
		return request.URL, nil
	}
}

func seaweedFS(t testing.TB) s3Server {
	return s3Server{
		requireEnv(t, "KTIER_TEST_SEAWEEDFS"),
		requireEnv(t, "KTIER_TEST_SEAWEEDFS_ACCESS_KEY"),
		requireEnv(t, "KTIER_TEST_SEAWEEDFS_SECRET_KEY"),
	}
}

func startSeaweedFS(t testing.TB) backend {
	server := seaweedFS(t)
	client := server.client(t)
	_, err := client.CreateBucket(t.Context(), &awss3.CreateBucketInput{Bucket: new(bucketName)})
	if err != nil && !errors.As(err, new(*types.BucketAlreadyExists)) && !errors.As(err, new(*types.BucketAlreadyOwnedByYou)) {
		t.Fatal(err)
	}
	b := server.backend(t)
	b.writeToS3(client, bucketName)
	return b
}

func (b *backend) writeToS3(client *awss3.Client, bucket string) {
	b.put = func(ctx context.Context, key string, data []byte) error {
		_, err := client.PutObject(ctx, &awss3.PutObjectInput{Bucket: &bucket, Key: &key, Body: bytes.NewReader(data)})
		return err
	}
	b.remove = func(ctx context.Context, key string) error {
		_, err := client.DeleteObject(ctx, &awss3.DeleteObjectInput{Bucket: &bucket, Key: &key})
		return err
	}
}
