package embedded

import (
	"math"
	"slices"

	"github.com/ktier/ktier/remotereader"
)

// A lineage is a leader's epoch cache: epochs and their first offsets, both
// rising. It is never empty, and keeps entries from below the log start.
type lineage []remotereader.EpochStart

func (l lineage) current() int32 { return l[len(l)-1].Epoch }

// begin starts an epoch at offset. As in Kafka, epochs that start there or
// later are forgotten.
func (l lineage) begin(epoch int32, offset int64) lineage {
	for len(l) > 0 && l[len(l)-1].Offset >= offset {
		l = l[:len(l)-1]
	}
	return append(l, remotereader.EpochStart{Epoch: epoch, Offset: offset})
}

// index returns the entry that holds offset, or the first.
func (l lineage) index(offset int64) int {
	i := len(l) - 1
	for i > 0 && l[i].Offset > offset {
		i--
	}
	return i
}

func (l lineage) epochAt(offset int64) int32 { return l[l.index(offset)].Epoch }

// between returns the epochs of the offsets from first to last, the first one
// starting at first.
func (l lineage) between(first, last int64) lineage {
	part := slices.Clone(l[l.index(first) : l.index(last)+1])
	part[0].Offset = first
	return part
}

// endOf answers OffsetForLeaderEpoch.
func (l lineage) endOf(epoch int32, logStart, logEnd int64) (int32, int64) {
	switch {
	case epoch < 0 || epoch > l.current():
		return -1, -1
	case epoch == l.current():
		return epoch, logEnd
	}
	known := l.between(logStart, math.MaxInt64)
	next := slices.IndexFunc(known, func(e remotereader.EpochStart) bool { return e.Epoch > epoch })
	if next == 0 {
		return epoch, logStart
	}
	return known[next-1].Epoch, known[next].Offset
}

// liveEnd returns the first offset of s that is not on the lineage, or the
// offset after s. Two logs that have diverged never meet again, so the live
// part is a prefix.
func (l lineage) liveEnd(s remotereader.Segment) int64 {
	for i, e := range s.Epochs {
		end := s.EndOffset + 1
		if i+1 < len(s.Epochs) {
			end = s.Epochs[i+1].Offset
		}
		if end <= e.Offset {
			continue
		}
		at := l.index(e.Offset)
		if l[at].Epoch != e.Epoch {
			return e.Offset
		}
		if at+1 < len(l) && l[at+1].Offset < end {
			return l[at+1].Offset
		}
	}
	return s.EndOffset + 1
}
