package pipeline

import (
	"unsafe"

	"github.com/ktier/ktier/recordbatch"
)

// rawOverhead is the memory of a batch in a raw read, apart from its bytes.
const rawOverhead = int64(unsafe.Sizeof(RawBatch{}) + unsafe.Sizeof(jobBatch{}))

// A RawBatch is a whole batch as it is stored, with its CRC and its place in the log
// checked. Data is valid until its chunk is recycled.
type RawBatch struct {
	recordbatch.Header
	Data []byte

	// Aborted is set, in a read that decides transactions, on the data of one that aborted.
	Aborted bool
}

// AbortedIn returns the list of aborted transactions that a Fetch response needs for
// a run of batches. Each entry starts at the transaction's first batch in the run.
func AbortedIn(batches []RawBatch) (aborted []recordbatch.AbortedTxn) {
	listed := make(map[int64]bool) // by producer, until its next marker
	for i := range batches {
		switch b := &batches[i]; {
		case b.Control():
			delete(listed, b.ProducerID)
		case b.Aborted && !listed[b.ProducerID]:
			listed[b.ProducerID] = true
			aborted = append(aborted, recordbatch.AbortedTxn{ProducerID: b.ProducerID, FirstOffset: b.BaseOffset})
		}
	}
	return aborted
}

// check is decode for a raw read: it verifies the job's batches, and builds no records.
func (s *stream) check(j *job) (*Chunk, error) {
	c := &Chunk{Location: j.loc, From: j.from, Next: j.from, Epoch: -1, stream: s, charge: j.cost}
	if err := s.cores.Acquire(s.ctx, 1); err != nil {
		return c, err
	}
	defer s.cores.Release(1)
	c.Raw = make([]RawBatch, 0, len(j.batches))
	for ; len(j.batches) > 0; j.batches = j.batches[1:] {
		b := &j.batches[0]
		b.prefetch()
		if err := recordbatch.Verify(b.data); err != nil {
			return c, b.fail(err)
		}
		if b.BaseOffset < j.next {
			c.Raw = append(c.Raw, RawBatch{Header: b.Header, Data: b.data, Aborted: b.aborted})
		}
		c.advance(&b.batch, min(b.LastOffset+1, j.next))
		c.pin(&b.batch)
	}
	c.endAt(j.next)
	return c, nil
}
