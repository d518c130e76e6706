package recordbatch

// A Sequence checks what the CRC leaves out: that the batches of a segment keep
// to the order of offsets and leader epochs.
type Sequence struct {
	Next  int64 // the lowest offset at which the next batch may start
	End   int64 // the segment's last offset
	Epoch int32 // the highest leader epoch so far; -1 at first
}

// Advance moves past h. It returns [ErrCorrupt], and changes nothing, if h starts
// below Next, ends past End, or has an epoch, other than -1, below Epoch.
//
// gap reports that h starts above Next. Compaction leaves gaps, but so does a
// damaged base offset, which only the next header or the segment's end reveals.
func (s *Sequence) Advance(h Header) (gap bool, err error) {
	switch {
	case h.BaseOffset < s.Next:
		return false, inBatch(h.BaseOffset, corruptf("expected offset %d or later", s.Next))
	case h.LastOffset > s.End:
		return false, inBatch(h.BaseOffset, corruptf("ends at %d, past the segment's end at %d", h.LastOffset, s.End))
	case h.LeaderEpoch != -1 && h.LeaderEpoch < s.Epoch:
		return false, inBatch(h.BaseOffset, corruptf("leader epoch %d follows epoch %d", h.LeaderEpoch, s.Epoch))
	}
	gap = h.BaseOffset > s.Next
	s.Next, s.Epoch = h.LastOffset+1, max(s.Epoch, h.LeaderEpoch)
	return gap, nil
}
