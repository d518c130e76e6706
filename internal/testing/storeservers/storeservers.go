// Package storeservers gives tests one list of the servers that stores are run
// against.
//
// SeaweedFS and Azurite are started by .ci/stores.sh. Without its variables
// they are skipped, or fail if CI is true. Each URL in KTIER_TEST_BUCKETS, with
// spaces between them, adds a real bucket.
package storeservers

import (
	"context"
	"crypto/rand"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
)

// A Server is one way to store objects.
type Server struct {
	Name string

	// HasURL says whether the command can reach it. Signed URLs, which also
	// cannot list, are for the library only.
	HasURL bool

	start func(testing.TB) backend
}

// A backend is a running server.
type backend struct {
	store remotereader.Store
	put   func(ctx context.Context, key string, data []byte) error

	// remove is set if the server outlives the test, which then keeps to a
	// random folder under prefix and cleans up after itself.
	remove func(ctx context.Context, key string) error
	prefix string

	root  string // the storage URL up to the key prefix
	query url.Values
	env   []string
}

// All returns every server.
func All() []Server {
	servers := []Server{
		{"gofakes3", true, startFakeS3},
		{"seaweedfs", true, startSeaweedFS},
		{"fake-gcs-server", true, startFakeGCS},
		{"azurite", true, startAzurite},
		{"file", true, startFolder},
		{"signedurl", false, startSignedURLs},
	}
	for storageURL := range strings.FieldsSeq(os.Getenv("KTIER_TEST_BUCKETS")) {
		scheme, _, _ := strings.Cut(storageURL, ":")
		servers = append(servers, Server{"real-" + scheme, true, func(t testing.TB) backend { return openReal(t, storageURL) }})
	}
	return servers
}

// A Bucket is a server that holds one test's objects.
type Bucket struct {
	// Store holds the uploaded keys and no others.
	Store remotereader.Store

	// Env is what the command needs to open URL, as NAME=value pairs to append
	// to os.Environ. It also hides any credentials that the machine has.
	Env []string

	root, query string
}

// URL returns the --storage URL for a key prefix. It is empty if the server has none.
func (b Bucket) URL(prefix string) string {
	if b.root == "" {
		return ""
	}
	return strings.TrimSuffix(b.root+prefix+"?"+b.query, "?")
}

// Setenv applies Env to this process until the test ends.
func (b Bucket) Setenv(t testing.TB) {
	for _, pair := range b.Env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// Start makes a bucket that holds objects until the test ends.
func (s Server) Start(t testing.TB, objects map[string][]byte) Bucket {
	t.Helper()
	b := s.start(t)
	if closer, ok := b.store.(io.Closer); ok {
		t.Cleanup(func() { _ = closer.Close() })
	}
	if b.remove != nil {
		b.prefix += "ktier-test-" + strings.ToLower(rand.Text()) + "/"
		b.store = within{b.store.(remotereader.ObjectLister), b.prefix}
		t.Cleanup(func() {
			err := forEach(context.Background(), objects, func(ctx context.Context, key string) error {
				return b.remove(ctx, b.prefix+key)
			})
			if err != nil {
				t.Errorf("clean up %s in %s: %v", b.prefix, s.Name, err)
			}
		})
	}
	err := forEach(t.Context(), objects, func(ctx context.Context, key string) error {
		return b.put(ctx, b.prefix+key, objects[key])
	})
	if err != nil {
		t.Fatalf("upload to %s: %v", s.Name, err)
	}
	return Bucket{Store: b.store, Env: b.env, root: b.root + b.prefix, query: b.query.Encode()}
}

func forEach(ctx context.Context, objects map[string][]byte, do func(ctx context.Context, key string) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for key := range objects {
		group.Go(func() error { return do(ctx, key) })
	}
	return group.Wait()
}

// requireEnv returns a variable that .ci/stores.sh exports.
func requireEnv(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	switch {
	case value != "":
	case os.Getenv("CI") == "true":
		t.Fatalf("%s is not set: source .ci/stores.sh", name)
	default:
		t.Skipf("%s is not set: source .ci/stores.sh", name)
	}
	return value
}

func startFolder(t testing.TB) backend {
	dir := t.TempDir()
	return backend{
		store: file.New(dir),
		root:  (&url.URL{Scheme: "file", Path: filepath.ToSlash(dir) + "/"}).String(),
		put: func(_ context.Context, key string, data []byte) error {
			path := filepath.Join(dir, key)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				return err
			}
			return os.WriteFile(path, data, 0o600)
		},
	}
}

// within shows one folder of a store as if it were the whole.
type within struct {
	store  remotereader.ObjectLister
	prefix string
}

func (w within) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	return w.store.ReadRange(ctx, w.prefix+key, pos, n)
}

func (w within) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	query.Prefix = w.prefix + query.Prefix
	if query.After != "" {
		query.After = w.prefix + query.After
	}
	page, err := w.store.List(ctx, query)
	for i, object := range page.Objects {
		page.Objects[i].Key = strings.TrimPrefix(object.Key, w.prefix)
	}
	for i, folder := range page.Folders {
		page.Folders[i] = strings.TrimPrefix(folder, w.prefix)
	}
	return page, err
}
