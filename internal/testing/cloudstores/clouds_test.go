package cloudstores

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"google.golang.org/api/option"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/azure"
	"github.com/ktier/ktier/remotereader/gcs"
	"github.com/ktier/ktier/remotereader/s3"
	"github.com/ktier/ktier/remotereader/signedurl"
)

// secret is in every credential, and must be in no error.
const secret = "hunter2hunter2"

// A client is one way to make a store: with Open, or over a client that has the
// SDK's defaults.
type client struct {
	name, cloud string
	open        func(t *testing.T, endpoint string) (remotereader.Store, error)
}

var s3Keys = credentials.NewStaticCredentialsProvider("id", secret, secret)

type gcsToken struct{}

func (gcsToken) Token(context.Context) (*auth.Token, error) { return &auth.Token{Value: secret}, nil }

var clients = []client{
	{"s3.Open", "s3", func(t *testing.T, endpoint string) (remotereader.Store, error) {
		return s3.Open(t.Context(), "bucket", s3.Options{Region: "us-east-1", Endpoint: endpoint, PathStyle: true, Credentials: s3Keys})
	}},
	{"s3.New", "s3", func(_ *testing.T, endpoint string) (remotereader.Store, error) {
		return s3.New(awss3.New(awss3.Options{
			Region: "us-east-1", BaseEndpoint: &endpoint, UsePathStyle: true, Credentials: s3Keys, RetryMaxAttempts: 5,
			ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
		}), "bucket"), nil
	}},
	{"gcs.Open", "gcs", func(t *testing.T, endpoint string) (remotereader.Store, error) {
		creds := auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: gcsToken{}})
		return gcs.Open(t.Context(), "bucket", gcs.Options{Endpoint: endpoint, Credentials: creds})
	}},
	{"gcs.New", "gcs", func(t *testing.T, endpoint string) (remotereader.Store, error) {
		client, err := storage.NewClient(t.Context(), option.WithEndpoint(endpoint+"/storage/v1/"), option.WithoutAuthentication())
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = client.Close() })
		return gcs.New(client.Bucket("bucket")), nil
	}},
	{"azure.Open", "azure", func(t *testing.T, endpoint string) (remotereader.Store, error) {
		return azure.Open(t.Context(), "bucket", azure.Options{Endpoint: endpoint, Account: "account", Key: base64.StdEncoding.EncodeToString([]byte(secret))})
	}},
	{"azure.New", "azure", func(_ *testing.T, endpoint string) (remotereader.Store, error) {
		client, err := container.NewClientWithNoCredential(endpoint+"/bucket?sv=2026-06-06&sig="+secret, nil)
		return azure.New(client), err
	}},
	{"signedurl", "signedurl", func(_ *testing.T, endpoint string) (remotereader.Store, error) {
		return signedurl.New(func(_ context.Context, key string) (string, error) {
			return endpoint + "/bucket/" + key + "?X-Amz-Signature=" + secret, nil
		}, signedurl.Options{}), nil
	}},
}

func (c client) store(t *testing.T, endpoint string) remotereader.Store {
	t.Helper()
	store, err := c.open(t, endpoint)
	if err != nil {
		t.Fatal(err)
	}
	if closer, ok := store.(io.Closer); ok {
		t.Cleanup(func() { _ = closer.Close() })
	}
	return store
}

// A scripted server gives its replies in turn, and then repeats the last.
type scripted struct {
	*httptest.Server
	requests atomic.Int64
}

func serve(t *testing.T, replies ...http.HandlerFunc) *scripted {
	s := &scripted{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replies[min(int(s.requests.Add(1)), len(replies))-1](w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

var object = func() []byte {
	var text []byte
	for i := range 2000 {
		text = fmt.Appendf(text, "%04d ", i)
	}
	return text
}()

func honest(w http.ResponseWriter, r *http.Request) {
	if azureRange := r.Header.Get("X-Ms-Range"); azureRange != "" {
		r.Header.Set("Range", azureRange)
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(object))
}

// refuse sends an error document that, as real ones can, quotes the credentials.
func refuse(status int, code, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Ms-Error-Code", code)
		w.WriteHeader(status)
		fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?><Error><Code>%s</Code><Message>%s %s %s</Message></Error>`,
			code, message, r.Header.Get("Authorization"), secret)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func silent(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// partly sends the honest headers and n bytes of the body, and goes on with then.
func partly(n int, then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		whole := httptest.NewRecorder()
		honest(whole, r)
		for name, values := range whole.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Bytes()[:n])
		_ = http.NewResponseController(w).Flush()
		then(w, r)
	}
}

// with sets a reply's headers, as pairs of name and value.
func with(reply http.HandlerFunc, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		reply(w, r)
	}
}

// asIf answers honestly, but to another range. An empty one is the whole object.
func asIf(byteRange string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("X-Ms-Range")
		r.Header.Set("Range", byteRange)
		honest(w, r)
	}
}

func text(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

// checkNoSecret looks at every error in the chain, as a logger might.
func checkNoSecret(t *testing.T, err error) {
	t.Helper()
	if err == nil {
		return
	}
	for _, leak := range []string{secret, "Signature=", "SharedKey ", "Bearer "} {
		if text := fmt.Sprintf("%+v", err); strings.Contains(text, leak) {
			t.Errorf("error holds %q: %s", leak, text)
		}
	}
	switch wrapper := err.(type) { //nolint:errorlint // This walks the chain itself.
	case interface{ Unwrap() error }:
		checkNoSecret(t, wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, cause := range wrapper.Unwrap() {
			checkNoSecret(t, cause)
		}
	}
}
