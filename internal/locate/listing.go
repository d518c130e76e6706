package locate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/remotereader"
)

const (
	// pageSegments is how many segments are listed at a time: just under what
	// one page of 1,000 keys holds in the Aiven layout.
	pageSegments = 300

	// describeAtOnce bounds the manifests that are read in parallel.
	describeAtOnce = 32

	// A segment that spans an offset can start before others that do not. The
	// search for one goes back this many segments: few if the broker has the
	// offset on its disk anyway.
	lookBackLocal  = 3
	lookBackRemote = 1000
)

// A listing finds one partition's segments by listing the bucket around the
// offset that is wanted. Names give only start offsets; the rest takes a read.
type listing struct {
	lister    remotereader.SegmentLister
	partition remotereader.Partition

	// page holds every segment that started in [page[0].StartOffset, pageEnd)
	// when it was listed.
	page    []remotereader.Segment
	pageEnd int64

	described map[segmentName]*remotereader.Segment // nil if it is incomplete
	inARow    int                                   // lookups that each began where the one before ended
}

type segmentName struct {
	start int64
	id    remotereader.UUID
}

func nameOf(s remotereader.Segment) segmentName { return segmentName{s.StartOffset, s.ID} }

// forget drops the page, and what was incomplete when it was described.
func (l *listing) forget() {
	l.page = nil
	maps.DeleteFunc(l.described, func(_ segmentName, s *remotereader.Segment) bool { return s == nil })
}

// covering yields complete segments that start at or before offset, latest first.
func (l *listing) covering(ctx context.Context, offset int64, lookBack int) candidates {
	return func(yield func(remotereader.Segment, error) bool) {
		for before, seen := offset, 0; before >= 0 && seen < lookBack; {
			if err := l.turnTo(ctx, before); err != nil {
				yield(remotereader.Segment{}, err)
				return
			}
			i := sort.Search(len(l.page), func(i int) bool { return l.page[i].StartOffset > before }) - 1
			if i < 0 {
				return
			}
			for ; i >= 0 && seen < lookBack; i, seen = i-1, seen+1 {
				s, err := l.describe(ctx, i, seen)
				if err != nil {
					yield(remotereader.Segment{}, err)
					return
				}
				if s != nil && !yield(*s, nil) {
					return
				}
			}
			before = l.page[0].StartOffset - 1
		}
	}
}

// turnTo lists the page that holds the greatest start at or below offset, if
// there is one. Buckets list only forwards, so it guesses where to begin from
// the segments' width, and then bisects.
func (l *listing) turnTo(ctx context.Context, offset int64) error {
	low, high := int64(0), offset // the greatest start is in [low, high]
	if len(l.page) > 0 && l.page[0].StartOffset <= offset {
		if offset < l.pageEnd {
			return nil
		}
		low = l.page[len(l.page)-1].StartOffset
	}
	for from, guessed := low, false; ; {
		page, end, err := l.list(ctx, from)
		if err != nil {
			return err
		}
		switch {
		case len(page) == 0 || page[0].StartOffset > offset:
			if from > low {
				high = from - 1
			} else if low > 0 {
				low = 0 // what an earlier page showed has been deleted
			} else {
				l.page = nil
				return nil
			}
			from = low + (high-low)/2
		case end > high:
			l.page, l.pageEnd = page, max(end, offset+1)
			return nil
		default:
			low = page[len(page)-1].StartOffset
			from = low + (high-low)/2
			if width := low - page[0].StartOffset; !guessed || high-low < width {
				from, guessed = max(low, high-width/3), true
			}
		}
	}
}

// list returns a page of segments that start at or after from, and the start
// of the first one left out.
func (l *listing) list(ctx context.Context, from int64) (page []remotereader.Segment, end int64, err error) {
	for s, err := range l.lister.ListSegments(ctx, l.partition, from) {
		if err != nil {
			return nil, 0, err
		}
		if len(page) >= pageSegments && s.StartOffset > page[len(page)-1].StartOffset {
			return page, s.StartOffset, nil
		}
		page = append(page, s)
	}
	return page, 1<<63 - 1, nil
}

// describe completes page[i], which is the seen-th candidate of a lookup. The
// longer a walk has gone on, either way, the more neighbours are read with it.
func (l *listing) describe(ctx context.Context, i, seen int) (*remotereader.Segment, error) {
	name := nameOf(l.page[i])
	if s, ok := l.described[name]; ok {
		return s, nil
	}
	if l.described == nil || len(l.described) > 2*lookBackRemote {
		l.described = make(map[segmentName]*remotereader.Segment)
	}
	ahead := min(1+l.inARow/2, describeAtOnce)
	wanted := l.page[i:min(i+ahead, len(l.page))]
	if seen > 0 {
		wanted = l.page[max(0, i+1-min(seen, describeAtOnce)) : i+1]
	}
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(s remotereader.Segment) bool {
		_, ok := l.described[nameOf(s)]
		return ok
	})
	segments, errs := describeAll(ctx, l.lister, wanted)
	var failure error
	for j, listed := range wanted {
		switch {
		case errs[j] == nil:
			l.described[nameOf(listed)] = segments[j]
		case nameOf(listed) == name:
			failure = errs[j] // a neighbour's failure waits until it is needed
		}
	}
	return l.described[name], failure
}

// describeAll completes segments in parallel. One that is half uploaded or half
// deleted gives nil and no error.
func describeAll(ctx context.Context, lister remotereader.SegmentLister, listed []remotereader.Segment) ([]*remotereader.Segment, []error) {
	segments, errs := make([]*remotereader.Segment, len(listed)), make([]error, len(listed))
	var group errgroup.Group
	group.SetLimit(describeAtOnce)
	for i := range listed {
		group.Go(func() error {
			s, err := lister.Describe(ctx, listed[i])
			if err == nil {
				segments[i] = &s
			} else if !errors.Is(err, remotereader.ErrMissing) {
				errs[i] = err
			}
			return nil
		})
	}
	_ = group.Wait() // each error is in errs
	return segments, errs
}

// firstStart returns the least start offset that is at or after from.
func (f *Finder) firstStart(ctx context.Context, p remotereader.Partition, from int64) (start int64, found bool, err error) {
	if err := f.listings.Acquire(ctx, 1); err != nil {
		return 0, false, err
	}
	defer f.listings.Release(1)
	for s, err := range f.lister.ListSegments(ctx, p, from) {
		return s.StartOffset, err == nil, err
	}
	return 0, false, nil
}
