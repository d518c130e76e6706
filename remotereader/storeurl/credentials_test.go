package storeurl

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ktier/ktier/remotereader"
)

// isolate hides the machine's credentials, and fails the test if an SDK looks
// for a metadata service.
func isolate(t *testing.T) {
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		for _, prefix := range []string{"AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
			}
		}
	}
	tripwire := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("metadata request for %s", r.URL) })
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", tripwire)
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(tripwire, "http://"))
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// open returns a function that reads one object. The context given to Open has
// ended by then.
func open(t *testing.T, rawURL string) (read func() error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opened, err := Open(ctx, rawURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = opened.Close() })
	bucket := remotereader.NewBucket(opened.Store, remotereader.RetryPolicy{Backoff: time.Millisecond, StallTimeout: time.Minute, DisableRacing: true})
	return func() error {
		_, err := bucket.ReadAll(t.Context(), "key", 100)
		return err
	}
}

// An issuer hands out numbered tokens, or refuses with a status.
type issuer struct{ issued, refusal atomic.Int64 }

// serve takes a reply with a verb for the token's number.
func (i *issuer) serve(t *testing.T, reply string) string {
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if status := i.refusal.Load(); status != 0 {
			w.WriteHeader(int(status))
			return
		}
		fmt.Fprintf(w, reply, i.issued.Add(1))
	})
}

func TestS3WebIdentityIsRenewed(t *testing.T) {
	isolate(t)
	var sts issuer
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", writeFile(t, "hunter2"))
	t.Setenv("AWS_ENDPOINT_URL_STS", sts.serve(t, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
		<AccessKeyId>id</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey><SessionToken>%d</SessionToken>
		<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`))
	var valid atomic.Int64
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Security-Token") != fmt.Sprint(valid.Load()) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, "<Error><Code>ExpiredToken</Code></Error>")
		}
	})
	read := open(t, "s3://bucket?path_style=true&region=us-east-1&endpoint="+endpoint)

	for range 3 {
		valid.Add(1)
		if err := errors.Join(read(), read()); err != nil || sts.issued.Load() != valid.Load() {
			t.Fatalf("got %v with %d tokens issued, want %d", err, sts.issued.Load(), valid.Load())
		}
	}

	// A 404 from the issuer does not mean that the object is missing.
	valid.Add(1)
	sts.refusal.Store(http.StatusNotFound)
	if err := read(); !errors.Is(err, remotereader.ErrDenied) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want ErrDenied and no secret", err)
	}
}

func TestS3RoleWithNoRegion(t *testing.T) {
	isolate(t)
	t.Setenv("AWS_CONFIG_FILE", writeFile(t, `[default]
role_arn = arn:aws:iam::123456789012:role/reader
source_profile = base
[profile base]
aws_access_key_id = id
aws_secret_access_key = hunter2
`))
	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	var sts issuer
	t.Setenv("AWS_ENDPOINT_URL_STS", sts.serve(t, `<AssumeRoleResponse><AssumeRoleResult><Credentials>
		<AccessKeyId>id</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey><SessionToken>%d</SessionToken>
		<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`))
	rawURL := "s3://bucket?path_style=true&endpoint=" + serve(t, func(http.ResponseWriter, *http.Request) {})
	if err := open(t, rawURL)(); err != nil || sts.issued.Load() != 1 {
		t.Errorf("got %v with %d tokens issued", err, sts.issued.Load())
	}

	sts.refusal.Store(http.StatusTooManyRequests)
	if _, err := Open(t.Context(), rawURL); !errors.Is(err, remotereader.ErrUnavailable) {
		t.Errorf("a busy issuer gave %v, want ErrUnavailable", err)
	}
}

func TestGCSWorkloadIdentityIsRenewed(t *testing.T) {
	isolate(t)
	var sts issuer
	tokenURL := sts.serve(t, `{"access_token": "%d", "token_type": "Bearer", "expires_in": 1}`)
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", writeFile(t, fmt.Sprintf(`{
		"type": "external_account",
		"audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
		"subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
		"token_url": %q,
		"credential_source": {"file": %q}
	}`, tokenURL, writeFile(t, "hunter2"))))
	var seen atomic.Pointer[string]
	rawURL := "gs://bucket?endpoint=" + serve(t, func(_ http.ResponseWriter, r *http.Request) { seen.Store(new(r.Header.Get("Authorization"))) })

	read := open(t, rawURL)
	if err := read(); err != nil || *seen.Load() != "Bearer 1" {
		t.Fatalf("got %v, want a read with the first token", err)
	}
	time.Sleep(1100 * time.Millisecond)
	if err := read(); err != nil || *seen.Load() == "Bearer 1" {
		t.Fatalf("got %v, want a read with a new token", err)
	}

	sts.refusal.Store(http.StatusBadRequest)
	if err := open(t, rawURL)(); !errors.Is(err, remotereader.ErrDenied) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want ErrDenied and no secret", err)
	}
}

func TestRequestsCarry(t *testing.T) {
	awsKeys := []string{"AWS_ACCESS_KEY_ID", "id", "AWS_SECRET_ACCESS_KEY", "secret"}
	azureKey := []string{"AZURE_STORAGE_ACCOUNT", "acct", "AZURE_STORAGE_KEY", "a2V5"}
	for _, c := range []struct {
		url          string
		env          []string
		header, want string // the header's start; an empty want means no header
	}{
		{"s3://b?path_style=true&", awsKeys, "Authorization", "AWS4-HMAC-SHA256 Credential=id/"},
		{"s3://b?path_style=true&anonymous=true&", awsKeys, "Authorization", ""},
		{"s3://b?path_style=true&requester_pays=true&", awsKeys, "X-Amz-Request-Payer", "requester"},
		{"gs://b?anonymous=true&user_project=mine&", nil, "X-Goog-User-Project", "mine"},
		{"azblob://c?", azureKey, "Authorization", "SharedKey acct:"},
		{"azblob://c?anonymous=true&", azureKey, "Authorization", ""},
		{"azblob://c?", []string{"AZURE_STORAGE_CONNECTION_STRING", "AccountName=other;AccountKey=a2V5"}, "Authorization", "SharedKey other:"},
		{"azblob://c?", []string{"AZURE_STORAGE_SAS_TOKEN", "sig=x"}, "Query", "sig=x"},
	} {
		t.Run(c.url, func(t *testing.T) {
			isolate(t)
			for i := 0; i < len(c.env); i += 2 {
				t.Setenv(c.env[i], c.env[i+1])
			}
			endpoint := serve(t, func(_ http.ResponseWriter, r *http.Request) {
				r.Header.Set("Query", r.URL.RawQuery)
				if got := r.Header.Get(c.header); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
					t.Errorf("%s is %q, want %q", c.header, got, c.want)
				}
			})
			if err := open(t, c.url+"endpoint="+endpoint)(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestS3CABundle(t *testing.T) {
	isolate(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 1 {
			t.Errorf("the request used %s", r.Proto)
		}
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	t.Setenv("AWS_CA_BUNDLE", writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
	if err := open(t, "s3://b?path_style=true&anonymous=true&endpoint="+server.URL)(); err != nil {
		t.Error(err)
	}
}

func TestNoCredentials(t *testing.T) {
	endpoint := "?endpoint=" + serve(t, func(http.ResponseWriter, *http.Request) { t.Error("Open made a request") })
	for _, c := range []struct{ url, variable, file, want string }{
		{"s3://b" + endpoint, "", "", "get credentials"},
		{"s3://b" + endpoint, "AWS_CONFIG_FILE", "[default]\ncredential_process = echo hunter2\n", "credential_process"},
		{"gs://b" + endpoint, "GOOGLE_APPLICATION_CREDENTIALS", `{"private_key": "hunter2"}`, "get credentials"},
		{"azblob://c", "", "", "AZURE_STORAGE_ACCOUNT"},
	} {
		t.Run(c.want, func(t *testing.T) {
			isolate(t)
			if c.variable != "" {
				t.Setenv(c.variable, writeFile(t, c.file))
			}
			if _, err := Open(t.Context(), c.url); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v, want %q and no secret", err, c.want)
			}
		})
	}
}
