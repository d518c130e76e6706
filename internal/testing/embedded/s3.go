package embedded

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
)

// The bucket on the S3 server. It takes path-style requests, signed or not.
const (
	S3Bucket = "embedded"
	S3Region = "us-east-1"
)

// S3Endpoint returns the S3 server's URL, or "" for a cluster in memory.
func (c *Cluster) S3Endpoint() string { return c.bucket.endpoint }

// StorageURL returns the command's --storage value for the bucket and the
// layout's prefix, or "" for a cluster in memory. It needs no credentials.
func (c *Cluster) StorageURL() string {
	if c.bucket.endpoint == "" {
		return ""
	}
	query := url.Values{"endpoint": {c.bucket.endpoint}, "region": {S3Region}, "path_style": {"true"}, "anonymous": {"true"}}
	return (&url.URL{Scheme: "s3", Host: S3Bucket, Path: "/" + c.Prefix(), RawQuery: query.Encode()}).String()
}

func (c *Cluster) serveS3() error {
	backend := s3Backend{Backend: s3mem.New(), store: c.bucket.store}
	if err := backend.CreateBucket(S3Bucket); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	c.bucket.endpoint = "http://" + listener.Addr().String()
	s3 := gofakes3.New(backend).Server()
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch err := c.bucket.failure(); {
		case r.Method != http.MethodGet && r.Method != http.MethodHead, errors.Is(err, remotereader.ErrDenied):
			writeS3Error(w, http.StatusForbidden, "AccessDenied")
		case err != nil:
			writeS3Error(w, http.StatusInternalServerError, "InternalError")
		default:
			s3.ServeHTTP(w, r)
		}
	})}
	c.wg.Go(func() { _ = server.Serve(listener) })
	c.wg.Go(func() {
		<-c.ctx.Done()
		server.Close()
	})
	return nil
}

func writeS3Error(w http.ResponseWriter, status int, code string) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, http.StatusText(status))
}

// s3Backend serves a store's objects. The embedded backend holds only the
// bucket's name.
type s3Backend struct {
	gofakes3.Backend
	store *memstore.Store
}

func (b s3Backend) HeadObject(_, key string) (*gofakes3.Object, error) {
	data, ok := b.store.Get(key)
	if !ok {
		return nil, gofakes3.KeyNotFound(key)
	}
	etag := sha256.Sum256(fmt.Append(nil, key, len(data)))
	return &gofakes3.Object{Name: key, Size: int64(len(data)), Hash: etag[:16], Contents: http.NoBody}, nil
}

func (b s3Backend) GetObject(bucket, key string, request *gofakes3.ObjectRangeRequest) (*gofakes3.Object, error) {
	object, err := b.HeadObject(bucket, key)
	if err != nil {
		return nil, err
	}
	if object.Range, err = request.Range(object.Size); err != nil {
		return nil, err
	}
	pos, n := int64(0), object.Size
	if object.Range != nil {
		pos, n = object.Range.Start, object.Range.Length
	}
	var body io.ReadCloser = http.NoBody
	if n > 0 {
		if body, err = b.store.ReadRange(context.Background(), key, pos, n); err != nil {
			return nil, gofakes3.KeyNotFound(key)
		}
	}
	object.Contents = body
	return object, nil
}

// ListBucket pages by the store's page size, and groups only by slashes.
func (b s3Backend) ListBucket(_ string, prefix *gofakes3.Prefix, at gofakes3.ListBucketPage) (*gofakes3.ObjectList, error) {
	page, err := b.store.List(context.Background(), remotereader.ListQuery{Prefix: prefix.Prefix, Folders: prefix.Delimiter == "/", Token: at.Marker})
	if err != nil {
		return nil, err
	}
	list := gofakes3.NewObjectList()
	for _, object := range page.Objects {
		list.Add(&gofakes3.Content{Key: object.Key, Size: object.Size})
	}
	for _, folder := range page.Folders {
		list.AddPrefix(folder)
	}
	list.IsTruncated, list.NextMarker = page.Next != "", page.Next
	return list, nil
}
