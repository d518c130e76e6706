package recorded

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/recordbatch"
)

// replay writes to p the leader's log: the epochs of its checkpoint, and those
// batches of logs, which may overlap, that were written in the epoch that the
// checkpoint gives for their offset.
func replay(p *embedded.Partition, checkpoint []byte, logs [][]byte) error {
	epochs, err := recordbatch.ParseEpochIndex(checkpoint)
	if err != nil {
		return err
	}
	byEpoch := map[int32]map[int64][]byte{}
	for _, e := range epochs {
		byEpoch[e.Epoch] = map[int64][]byte{}
	}
	for _, log := range logs {
		for len(log) > 0 {
			h, err := recordbatch.ParseHeader(log)
			if err != nil {
				return err
			}
			if h.Size > len(log) {
				return io.ErrUnexpectedEOF
			}
			if batches := byEpoch[h.LeaderEpoch]; batches != nil {
				batches[h.BaseOffset] = log[:h.Size]
			}
			log = log[h.Size:]
		}
	}

	for i, e := range epochs {
		state := p.State()
		if i > 0 && state.End != e.Offset {
			return fmt.Errorf("epoch %d starts at %d, but the batches before it end at %d", e.Epoch, e.Offset, state.End)
		}
		if e.Epoch > state.Epoch {
			if err := p.Elect(embedded.Election{Leader: state.Leader, Epoch: e.Epoch}); err != nil {
				return err
			}
		}
		for _, offset := range slices.Sorted(maps.Keys(byEpoch[e.Epoch])) {
			if i+1 < len(epochs) && offset >= epochs[i+1].Offset {
				break // a dead branch
			}
			if err := p.Append(byEpoch[e.Epoch][offset]); err != nil {
				return err
			}
		}
	}
	return nil
}
