package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/s3"
	"github.com/ktier/ktier/remotereader/storetest"
)

var (
	keys = credentials.NewStaticCredentialsProvider("id", "secret", "token")
	once = remotereader.RetryPolicy{Attempts: 1, StallTimeout: time.Minute, DisableRacing: true}
)

// A fakeAWS answers the requests for any host in this process.
type fakeAWS http.HandlerFunc

func (f fakeAWS) Do(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	w := httptest.NewRecorder()
	f(w, r)
	response := w.Result()
	response.Request = r
	return response, nil
}

func (f fakeAWS) store(bucket string, options awss3.Options) *s3.Store {
	options.HTTPClient, options.Credentials, options.DisableS3ExpressSessionAuth = f, keys, new(true)
	return s3.New(awss3.New(options), bucket)
}

// oneObject answers a listing or a read.
func oneObject(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("list-type") == "2" {
		_, _ = io.WriteString(w, "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>key</Key></Contents></ListBucketResult>")
		return
	}
	_, _ = io.WriteString(w, "value")
}

func readAndList(t *testing.T, store *s3.Store) {
	t.Helper()
	if got, err := remotereader.NewBucket(store, once).ReadAll(t.Context(), "key", 100); string(got) != "value" {
		t.Errorf("read %q and %v", got, err)
	}
	if page, err := store.List(t.Context(), remotereader.ListQuery{}); len(page.Objects) != 1 {
		t.Errorf("listed %v and %v", page, err)
	}
}

func TestRegionComesFromTheHeader(t *testing.T) {
	for _, c := range []struct {
		given, code string
		status      int
		onlyOnHead  bool
		requests    int // for a read and then a listing
	}{
		{"", "PermanentRedirect", 301, false, 3},
		{"us-west-2", "IllegalLocationConstraintException", 400, false, 3},
		{"us-west-2", "AuthorizationHeaderMalformed", 400, true, 4},
	} {
		t.Run(c.code, func(t *testing.T) {
			requests := 0
			readAndList(t, fakeAWS(func(w http.ResponseWriter, r *http.Request) {
				requests++
				if r.URL.Host == "tier.s3.eu-west-1.amazonaws.com" && strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/s3/") {
					oneObject(w, r)
					return
				}
				if r.Method == http.MethodHead || !c.onlyOnHead {
					w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
				}
				w.WriteHeader(c.status)
				fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", c.code)
			}).store("tier", awss3.Options{Region: c.given}))
			if requests != c.requests {
				t.Errorf("made %d requests, want %d", requests, c.requests)
			}
		})
	}
}

func TestTemporaryRedirectIsSignedAgain(t *testing.T) {
	signatures := make(chan string, 100) // those that the first host saw
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signature := r.Header.Get("Authorization")
		if len(signatures) > 0 && <-signatures == signature || signature == "" || r.Header.Get("X-Amz-Security-Token") == "" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		oneObject(w, r)
	}))
	defer target.Close()
	first := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signatures <- r.Header.Get("Authorization")
		http.Redirect(w, r, target.URL+r.URL.Path, http.StatusTemporaryRedirect)
	}))
	defer first.Close()

	opened, err := s3.Open(t.Context(), "tier", s3.Options{Region: "us-east-1", Endpoint: first.URL, PathStyle: true, Credentials: keys})
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	readAndList(t, opened)
	readAndList(t, s3.New(awss3.New(awss3.Options{BaseEndpoint: &first.URL, UsePathStyle: true, Credentials: keys}), "tier"))
}

func TestRedirectsThatAreNotFollowed(t *testing.T) {
	for location, want := range map[string]int{"http://tier.example/key": 1, "https://tier.example/key": 4} {
		requests := 0
		_, err := fakeAWS(func(w http.ResponseWriter, r *http.Request) {
			requests++
			http.Redirect(w, r, location, http.StatusTemporaryRedirect)
		}).store("tier", awss3.Options{}).ReadRange(t.Context(), "key", 0, 1)
		if !errors.Is(err, remotereader.ErrUnavailable) || requests != want {
			t.Errorf("%s: got %v after %d requests, want %d", location, err, requests, want)
		}
	}
}

func TestAcceptEncodingIsNotSigned(t *testing.T) {
	readAndList(t, fakeAWS(func(w http.ResponseWriter, r *http.Request) {
		signature := r.Header.Get("Authorization")
		if signature == "" || strings.Contains(signature, "accept-encoding") || r.Header.Get("Accept-Encoding") != "identity" {
			t.Errorf("the request has the headers %v", r.Header)
		}
		oneObject(w, r)
	}).store("tier", awss3.Options{}))
}

func TestOnlyS3ItselfPromisesOrder(t *testing.T) {
	for _, c := range []struct {
		bucket   string
		endpoint *string
		want     bool
	}{
		{"tier", nil, true},
		{"tier--use1-az4--x-s3", nil, false},
		{"tier", new("https://store.example"), false},
		{"tier", new("https://store-1.us-east-1.elb.amazonaws.com"), false},
	} {
		page, err := fakeAWS(oneObject).store(c.bucket, awss3.Options{BaseEndpoint: c.endpoint}).List(t.Context(), remotereader.ListQuery{})
		if err != nil || page.InOrder != c.want {
			t.Errorf("%+v: InOrder is %v, error %v", c, page.InOrder, err)
		}
	}
}

// directoryBucket lists in falling order, and refuses what a directory bucket does.
func directoryBucket(objects map[string][]byte) fakeAWS {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		prefix := query.Get("prefix")
		data, exists := objects[strings.TrimPrefix(r.URL.Path, "/")]
		switch {
		case exists:
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		case !query.Has("list-type"):
			w.WriteHeader(http.StatusNotFound)
		case query.Has("start-after") || prefix != "" && !strings.HasSuffix(prefix, "/"):
			w.WriteHeader(http.StatusBadRequest)
		default:
			var entries []string
			for key, data := range objects {
				rest, match := strings.CutPrefix(key, prefix)
				if folder, _, nested := strings.Cut(rest, "/"); match && nested && query.Has("delimiter") {
					entries = append(entries, "<CommonPrefixes><Prefix>"+prefix+folder+"/</Prefix></CommonPrefixes>")
				} else if match {
					entries = append(entries, fmt.Sprintf("<Contents><Key><![CDATA[%s]]></Key><Size>%d</Size></Contents>", key, len(data)))
				}
			}
			slices.Sort(entries)
			slices.Reverse(entries)
			fmt.Fprintf(w, "<ListBucketResult><IsTruncated>false</IsTruncated>%s</ListBucketResult>", strings.Join(entries, ""))
		}
	}
}

func TestDirectoryBucket(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, objects map[string][]byte) remotereader.Store {
		return directoryBucket(objects).store("tier--use1-az4--x-s3", awss3.Options{})
	})
}
