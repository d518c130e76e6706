// Package remotereader reads the segments that Kafka has moved to object storage.
//
// It has two plugin points. A [Store] reads objects from one kind of bucket. A
// [RemoteStorageReader], or layout, knows how one broker plugin names and transforms a
// segment's files, and works over any Store. Between them a [Bucket] retries and resumes
// requests, so that neither has to. It also races a slow request: it sends a second one
// for the same bytes, and uses whichever delivers first.
package remotereader

import (
	"context"
	"iter"
)

// A RemoteStorageReader is the read-only counterpart of a broker's
// RemoteStorageManager. It is safe for concurrent use.
//
// The consumer asks whether it is also a [SegmentLister], a [PartialLister] or a
// [Sidecar], so a wrapper must embed the widest of these that its layout implements.
type RemoteStorageReader interface {
	// Open prepares to read one segment, loading its manifest if the layout
	// has one. ctx bounds this call only.
	Open(ctx context.Context, segment Segment) (SegmentReader, error)
}

// A SegmentReader reads the files of one segment as the broker wrote them,
// with the plugin's compression and encryption undone. It is safe for
// concurrent use, and holds nothing that needs closing.
type SegmentReader interface {
	// Name identifies the segment's log in errors: usually its object key.
	Name() string

	// ChunkSize is the unit in which the log is stored. Reads that start and
	// end at its multiples, or at the log's end, download nothing twice. It is
	// 1 if any range can be read directly.
	ChunkSize() int64

	// ReadLog fills p with the log's bytes from position pos. A log that ends
	// before p is full is ErrCorrupt. Nothing touches p after it returns.
	ReadLog(ctx context.Context, p []byte, pos int64) error

	// ReadIndex returns one whole index. It returns no bytes and no error only
	// if the index is known to be empty; one that is merely not found is
	// ErrMissing, since an absent transaction index does not prove that
	// nothing was aborted.
	ReadIndex(ctx context.Context, index Index) ([]byte, error)
}

// An InPlaceReader is a SegmentReader that decrypts a log within the caller's buffer,
// which saves a second buffer for each read in flight.
type InPlaceReader interface {
	SegmentReader

	// ReadLogInPlace is ReadLog, but may write to all of p's capacity, and
	// returns the part of that which holds the len(p) bytes.
	ReadLogInPlace(ctx context.Context, p []byte, pos int64) ([]byte, error)
}

// An Index names one of a segment's index files.
type Index string

// The indexes that a consumer reads.
const (
	OffsetIndex      Index = "offset"
	TimeIndex        Index = "time"
	TransactionIndex Index = "transaction"
	LeaderEpochIndex Index = "leader epoch"
)

// A SegmentLister is a layout that can find segments from the bucket alone.
type SegmentLister interface {
	RemoteStorageReader

	// ListTopic returns every topic ID that the bucket holds under this exact
	// name, with its partitions in rising order.
	ListTopic(ctx context.Context, topic string) ([]StoredTopic, error)

	// ListSegments yields, by rising StartOffset, the partition's segments
	// that start at or after from and whose objects are all present. It lists
	// a page at a time as the caller iterates, and reads no object: only
	// Partition, ID and StartOffset are sure to be set. It ends after an error.
	ListSegments(ctx context.Context, partition Partition, from int64) iter.Seq2[Segment, error]

	// Describe fills in the other fields of a segment that ListSegments yielded. A
	// segment that is still being written, or is being deleted, is ErrMissing, and one
	// that is damaged is ErrCorrupt. After either error, the partition's other segments
	// are still read.
	Describe(ctx context.Context, listed Segment) (Segment, error)
}

// A Sidecar is a layout whose segments were copied without the broker's
// knowledge. They carry no topic ID and outlive the broker's retention, so
// offsets below the broker's log start are served from them, unless the broker
// or the bucket shows that they are another topic's.
type Sidecar interface {
	SegmentLister

	// Sidecar only marks the type.
	Sidecar()
}

// A PartialLister is a SegmentLister whose plugin can also store segments in a format
// that it neither lists nor reads. A reader with no broker asks it, so as not to take
// the last listed segment for the end of the log.
type PartialLister interface {
	SegmentLister

	// FindUnlisted returns the name of that format and the key of one of the topic's
	// objects in it. The key is empty if it finds none.
	FindUnlisted(ctx context.Context, topic string) (format, key string, err error)
}

// A StoredTopic is one topic ID that a bucket holds under a topic's name. A topic that
// was deleted and created again can have several.
type StoredTopic struct {
	ID         UUID
	Partitions []int32
}
