package embedded

import (
	"fmt"
	"path"
	"sync"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/pinterest"
)

type bucket struct {
	store     *memstore.Store
	prefix    string
	endpoint  string
	newReader func(remotereader.Store) remotereader.SegmentLister

	mu     sync.Mutex // guards broken
	broken error
}

func newBucket(opts Options) (*bucket, error) {
	b := &bucket{store: memstore.New()}
	switch l := opts.Layout.(type) {
	case upload.Aiven:
		b.prefix = l.Prefix
		b.newReader = func(store remotereader.Store) remotereader.SegmentLister {
			return aiven.New(store, aiven.Options{Prefix: l.Prefix, Keys: opts.Keys, Retry: opts.Retry})
		}
	case upload.KafkaLocal:
		b.prefix = l.Prefix
		b.newReader = func(store remotereader.Store) remotereader.SegmentLister {
			return kafkalocal.New(store, kafkalocal.Options{Prefix: l.Prefix, Retry: opts.Retry})
		}
	case upload.Pinterest:
		b.prefix = path.Join(l.Prefix, l.Cluster)
		options := pinterest.Options{Prefix: l.Prefix, Cluster: l.Cluster, EntropyBits: l.EntropyBits, Retry: opts.Retry}
		if _, err := pinterest.New(nil, options); err != nil {
			return nil, err
		}
		b.newReader = func(store remotereader.Store) remotereader.SegmentLister {
			reader, _ := pinterest.New(store, options) // they were accepted above
			return reader
		}
	default:
		return nil, fmt.Errorf("no reader for layout %T", l)
	}
	return b, nil
}

func (b *bucket) failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.broken
}

func (b *bucket) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.broken = err
}

// Store returns the bucket itself, which BreakBucket does not affect. Readers,
// those of the S3 server too, see a change to it at once, and it counts their
// requests. The broker side never reads it.
func (c *Cluster) Store() *memstore.Store { return c.bucket.store }

// ReaderStore returns the bucket as readers see it: broken after BreakBucket.
// It is a remotereader.ObjectLister.
func (c *Cluster) ReaderStore() remotereader.Store {
	return memstore.Faulty(c.bucket.store, func(string, int64, int64) memstore.Fault {
		return memstore.Fault{Err: c.bucket.failure()}
	})
}

// Reader returns a new reader of the cluster's layout over ReaderStore.
func (c *Cluster) Reader() remotereader.SegmentLister { return c.ReaderOver(c.ReaderStore()) }

// ReaderOver returns a new reader of the cluster's layout over another view of
// the bucket, such as an S3 store or a memstore.Faulty.
func (c *Cluster) ReaderOver(store remotereader.Store) remotereader.SegmentLister {
	return c.bucket.newReader(store)
}

// Prefix returns the layout's key prefix. Pinterest's ends in the cluster name.
func (c *Cluster) Prefix() string { return c.bucket.prefix }

// BreakBucket fails every new request from a reader as ErrUnavailable, which
// over S3 is status 500. Uploads and the brokers' remote reads go on.
func (c *Cluster) BreakBucket() {
	c.bucket.fail(fmt.Errorf("the embedded bucket is broken: %w", remotereader.ErrUnavailable))
}

// DenyBucket is BreakBucket with ErrDenied, or status 403, which readers do not
// retry.
func (c *Cluster) DenyBucket() {
	c.bucket.fail(fmt.Errorf("the embedded bucket is closed to readers: %w", remotereader.ErrDenied))
}

// RepairBucket undoes BreakBucket and DenyBucket.
func (c *Cluster) RepairBucket() { c.bucket.fail(nil) }
