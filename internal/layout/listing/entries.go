package listing

import (
	"context"
	"iter"
	"math"
	"sync"

	"github.com/ktier/ktier/remotereader"
)

// An Entry is a segment as a listing shows it, whole or not.
type Entry struct {
	remotereader.Segment

	// Lacks has the suffixes of the objects that are not there, and Stem what
	// their keys start with. Both are empty if the segment is whole.
	Lacks []string
	Stem  string

	// StoredSize is that of the log's object, after any transform. It is 0 if
	// there is none, or if the layout does not say.
	StoredSize int64

	// InLastPage is true if listing the segments after it takes no more requests.
	InLastPage bool
}

// Entries is ListSegments, but it also yields the segments that lack an object, in order.
// The public interface leaves those out, so a [Scheme] passes them through the context,
// which works even if the user has wrapped the layout.
func Entries(ctx context.Context, lister remotereader.SegmentLister, p remotereader.Partition, from int64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var reported queue
		for s, err := range lister.ListSegments(context.WithValue(ctx, queueKey{}, &reported), p, from) {
			if err != nil {
				yield(Entry{}, err)
				return
			}
			whole := Entry{Segment: s, StoredSize: s.Size}
			for _, e := range reported.takeUpTo(s.StartOffset, s.ID) {
				if e.Lacks == nil {
					whole.StoredSize, whole.InLastPage = e.StoredSize, e.InLastPage
				} else if !yield(e, nil) {
					return
				}
			}
			if !yield(whole, nil) {
				return
			}
		}
		for _, e := range reported.takeUpTo(math.MaxInt64, remotereader.UUID{}) {
			if e.Lacks != nil && !yield(e, nil) {
				return
			}
		}
	}
}

type queueKey struct{}

// A queue holds what a Scheme has reported, and Entries has yet to yield.
type queue struct {
	mu      sync.Mutex // guards entries, since a wrapper may list in another goroutine
	entries []Entry
}

func report(ctx context.Context, e Entry) {
	if q, ok := ctx.Value(queueKey{}).(*queue); ok {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.entries = append(q.entries, e)
	}
}

// takeUpTo removes the entries that are listed no later than this segment.
func (q *queue) takeUpTo(start int64, id remotereader.UUID) []Entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for found := false; !found && n < len(q.entries) && q.entries[n].StartOffset <= start; n++ {
		found = q.entries[n].StartOffset == start && q.entries[n].ID == id
	}
	taken := q.entries[:n:n]
	q.entries = q.entries[n:]
	return taken
}
