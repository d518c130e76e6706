package locate

import (
	"cmp"

	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// A history is the state of one partition's segments after replaying the
// metadata topic up to an offset.
type history struct {
	next     int64 // in the metadata partition
	started  map[remotereader.UUID]*remotereader.Segment
	finished map[remotereader.UUID]*remotereader.Segment
	deleting map[remotereader.UUID]*remotereader.Segment
	index    *sorted // of finished; nil once that changes
}

func newHistory() history {
	return history{
		started:  make(map[remotereader.UUID]*remotereader.Segment),
		deleting: make(map[remotereader.UUID]*remotereader.Segment),
		finished: make(map[remotereader.UUID]*remotereader.Segment),
	}
}

// partitionDeleted is the last state of a partition delete record.
const partitionDeleted = 2

// apply moves a segment through the broker's state machine, except that either
// delete state is final from any state: compaction may have removed the other.
func (h *history) apply(r segmeta.Record) {
	id := r.Segment.ID
	switch {
	case r.Kind == segmeta.KindPartitionDelete:
		if r.State == partitionDeleted {
			clear(h.started)
			clear(h.finished)
			clear(h.deleting)
		}
	case r.State >= segmeta.DeleteStarted:
		switch known := cmp.Or(h.finished[id], h.started[id]); {
		case r.State == segmeta.DeleteFinished:
			delete(h.deleting, id)
		case known != nil:
			h.deleting[id] = known
		case r.Kind == segmeta.KindSegment:
			h.deleting[id] = &r.Segment
		}
		delete(h.started, id)
		delete(h.finished, id)
	case r.Kind == segmeta.KindSegment:
		if h.finished[id] == nil {
			h.started[id] = &r.Segment
		}
		return
	case r.State == segmeta.CopyFinished:
		old := h.started[id]
		if old == nil {
			old = h.finished[id]
		}
		if old == nil {
			return
		}
		segment := *old // an earlier index may still be in use
		segment.CustomMetadata = r.Segment.CustomMetadata
		h.finished[id] = &segment
		delete(h.started, id)
	}
	h.index = nil
}

func (h *history) sorted() *sorted {
	if h.index == nil {
		segments := make([]*remotereader.Segment, 0, len(h.finished))
		for _, s := range h.finished {
			segments = append(segments, s)
		}
		h.index = sortSegments(segments)
	}
	return h.index
}

// uploads returns the segments that have not been deleted in full, in order of state.
// A segment that was announced twice can appear under two states.
func (h *history) uploads() (all []Upload) {
	for state, segments := range [...]map[remotereader.UUID]*remotereader.Segment{
		segmeta.CopyStarted: h.started, segmeta.CopyFinished: h.finished, segmeta.DeleteStarted: h.deleting,
	} {
		for _, s := range segments {
			all = append(all, Upload{*s, segmeta.State(state)})
		}
	}
	return all
}
