package locate

import (
	"cmp"
	"slices"
	"sort"

	"github.com/ktier/ktier/remotereader"
)

// sorted is a fixed set of segments, which may overlap, in order of start.
type sorted struct {
	segments []*remotereader.Segment
	reach    []int64 // reach[i] is the greatest EndOffset in segments[:i+1]
}

func sortSegments(segments []*remotereader.Segment) *sorted {
	slices.SortFunc(segments, func(a, b *remotereader.Segment) int {
		return cmp.Or(cmp.Compare(a.StartOffset, b.StartOffset), cmp.Compare(a.EndOffset, b.EndOffset),
			slices.Compare(a.ID[:], b.ID[:]))
	})
	s := &sorted{segments: segments, reach: make([]int64, len(segments))}
	reach := int64(-1)
	for i, segment := range segments {
		reach = max(reach, segment.EndOffset)
		s.reach[i] = reach
	}
	return s
}

// after returns the index of the first segment that starts after offset.
func (s *sorted) after(offset int64) int {
	return sort.Search(len(s.segments), func(i int) bool { return s.segments[i].StartOffset > offset })
}

// covering yields the segments that span offset, latest start first, which is
// the broker's own preference.
func (s *sorted) covering(offset int64) candidates {
	return func(yield func(remotereader.Segment, error) bool) {
		for i := s.after(offset) - 1; i >= 0 && s.reach[i] >= offset; i-- {
			if s.segments[i].EndOffset >= offset && !yield(*s.segments[i], nil) {
				return
			}
		}
	}
}
