// Package gcs reads objects from Google Cloud Storage.
package gcs

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"cloud.google.com/go/storage"
	"google.golang.org/api/iterator"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

const pageSize = 1000

// A Store reads one bucket. Reading needs storage.objects.get, and listing
// storage.objects.list.
type Store struct {
	bucket *storage.BucketHandle

	// These are unset if the client is the user's.
	client    *storage.Client
	transport *http.Transport
	tokens    *sharedTokens
	signer    *signer
	inOrder   bool // the endpoint is Google's own, which documents its order
}

// New returns a store that reads through a handle from the user's client, with
// the SDK's retries turned off for its own calls. The SDK's default transport
// uses HTTP/2, which is slow for parallel reads; [Open] makes a better one.
func New(bucket *storage.BucketHandle) *Store {
	return &Store{bucket: bucket.Retryer(storage.WithPolicy(storage.RetryNever))}
}

// Close releases the client of a store made by [Open], after its last read.
func (s *Store) Close() error {
	if s.client == nil {
		return nil
	}
	s.tokens.fetcher.Close()
	defer s.transport.CloseIdleConnections()
	return s.client.Close()
}

// ReadRange implements [remotereader.Store].
func (s *Store) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	ctx, answered := httpstore.ReportLogin(ctx)
	defer answered()

	// The SDK reopens a cut body without pause or limit, whatever its retry
	// policy. So the read is cancelled if it asks for a connection once open.
	ctx, cancel := context.WithCancelCause(ctx)
	var open atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) {
		if open.Load() {
			cancel(io.ErrUnexpectedEOF)
		}
	}})

	reader, err := s.bucket.Object(key).NewRangeReader(ctx, pos, n)
	if err != nil {
		cancel(nil)
		if refusal, ok := refusalOf(err); ok && refusal.PastEnd() {
			return http.NoBody, nil
		}
		return nil, translate(err)
	}
	open.Store(true)

	body := &body{reader, ctx, cancel}
	if reader.Attrs.Decompressed {
		_ = body.Close()
		return nil, httpstore.ErrTranscoded
	}
	return httpstore.Reply{Body: body, Start: reader.Attrs.StartOffset, Size: reader.Attrs.Size}.Stream(pos, n)
}

type body struct {
	reader *storage.Reader
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.reader.Read(p)
	if err != nil && b.ctx.Err() != nil {
		err = context.Cause(b.ctx)
	}
	return n, err
}

func (b *body) Close() error {
	defer b.cancel(nil)
	return b.reader.Close()
}

// List implements [remotereader.ObjectLister]. The SDK passes over an empty
// page by itself, so a call can make more than one request.
func (s *Store) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	q := &storage.Query{Prefix: query.Prefix, StartOffset: query.After}
	if query.Folders {
		q.Delimiter = "/"
	}
	if err := q.SetAttrSelection([]string{"Name", "Size"}); err != nil {
		return remotereader.ListPage{}, translate(err)
	}
	objects := s.bucket.Objects(ctx, q)
	info := objects.PageInfo()
	info.MaxSize, info.Token = pageSize, query.Token

	page := remotereader.ListPage{InOrder: s.inOrder}
	for more := true; more; more = info.Remaining() > 0 {
		object, err := objects.Next()
		switch {
		case errors.Is(err, iterator.Done):
			return page, nil
		case err != nil:
			return remotereader.ListPage{}, translate(err)
		case object.Prefix != "":
			page.Folders = append(page.Folders, object.Prefix)
		case object.Name > query.After: // StartOffset is inclusive
			page.Objects = append(page.Objects, remotereader.Object{Key: object.Name, Size: object.Size})
		}
	}
	page.Next = info.Token
	return page, nil
}
