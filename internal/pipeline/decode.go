package pipeline

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/recordbatch"
)

// decode turns the job's batches into a chunk, stopping early at an error or
// once it has clearly overrun grant. The chunk is never nil, and takes over the
// grant, corrected to its real size.
func (s *stream) decode(j *job, grant int64) (*Chunk, error) {
	c := &Chunk{Location: j.loc, From: j.from, Next: j.from, Epoch: -1, stream: s, charge: grant}
	if err := s.cores.Acquire(s.ctx, 1); err != nil {
		return c, err
	}
	defer s.cores.Release(1)

	c.slab = s.newSlab()
	s.reserve(c.slab, j.batches, grant)
	partition := j.loc.Segment.Partition
	decoder := recordbatch.Decoder{Topic: partition.Topic, Partition: partition.Index, Decompressor: s.Decompressor}
	limit := max(c.slab.Size(), grant+grant/4)
	var err error
	var pinned, compressed int64
	for len(j.batches) > 0 && (c.Next == c.From || c.slab.Size() <= limit) {
		b := &j.batches[0]
		before := len(c.slab.Records)
		if err = s.decodeBatch(c, &decoder, b, min(b.LastOffset+1, j.next)); err != nil {
			err = b.fail(err)
			break
		}
		kept := len(c.slab.Records) > before
		if kept && b.Compressed() {
			compressed += int64(b.Size)
		} else {
			pinned += int64(b.Size) // even a dropped batch, as it shares a buffer with the others
		}
		if last := len(c.buffers) - 1; kept && !b.Compressed() && (last < 0 || c.buffers[last] != b.buf) {
			c.buffers = append(c.buffers, b.buf)
		} else {
			b.release()
		}
		j.batches = j.batches[1:]
	}
	if len(j.batches) == 0 && c.Next < j.next {
		c.Skipped.Compacted += j.next - c.Next
		c.Next, c.Epoch = j.next, max(c.Epoch, j.loc.Lineage.At(j.next-1))
	}
	j.from = c.Next

	if compressed > 0 {
		// Follow a rise at once and a fall slowly: a guess too low costs more.
		seen := 16*c.slab.Decompressed()/compressed + 1
		s.inflation.Store(max(seen+seen/8, (3*s.inflation.Load()+seen)/4))
	}
	c.Records = c.slab.Records
	c.Bytes = Payload(c.Records)
	size := c.slab.Size() + pinned
	s.charge(size - c.charge)
	c.charge = size
	return c, err
}

// reserve sizes the slab for as many of the batches as fit the grant.
func (s *stream) reserve(slab *recordbatch.Slab, batches []jobBatch, grant int64) {
	var records, inflated int64
	for _, b := range batches {
		if !b.aborted && !b.Control() {
			records += max(int64(b.Count), 0)
			inflated += s.inflated(b.Header)
		}
	}
	if want := records*RecordOverhead + inflated; want > grant {
		scale := float64(grant) / float64(want)
		records, inflated = int64(float64(records)*scale), int64(float64(inflated)*scale)
	}
	slab.Reserve(int(records), int(inflated))
}

// decodeBatch takes the chunk to offset next, and accounts for every offset on
// the way that gives no record.
func (s *stream) decodeBatch(c *Chunk, decoder *recordbatch.Decoder, b *jobBatch, next int64) error {
	offsets := next - c.Next
	if b.aborted || b.Control() && !s.KeepControl {
		if err := recordbatch.Verify(b.data); err != nil {
			return err
		}
		own := max(next-max(b.BaseOffset, c.Next), 0)
		if b.aborted {
			c.Skipped.Aborted += own
		} else {
			c.Skipped.Control += own
		}
		offsets -= own
	} else {
		records, inflated := len(c.slab.Records), c.slab.Decompressed()
		if err := decoder.Decode(c.slab, b.data, c.Next, next); err != nil {
			return err
		}
		records = len(c.slab.Records) - records
		offsets -= int64(records)
		if s.BatchMetrics {
			c.Batches = append(c.Batches, batchMetrics(b.Header, records, c.slab.Decompressed()-inflated))
		}
	}
	c.Skipped.Compacted += offsets
	c.Next, c.Epoch = next, b.LeaderEpoch
	if next <= b.BaseOffset {
		c.Epoch = c.Location.Lineage.At(next - 1) // the read ends in a gap before b
	}
	return nil
}

func batchMetrics(h recordbatch.Header, records int, inflated int64) kgo.FetchBatchMetrics {
	stored := max(h.Size-recordbatch.HeaderSize, 0)
	m := kgo.FetchBatchMetrics{NumRecords: records, CompressedBytes: stored, UncompressedBytes: stored}
	if h.Compressed() {
		m.UncompressedBytes, m.CompressionType = int(inflated), uint8(h.Attributes&7)
	}
	return m
}

// Payload returns the bytes of the records' keys, values and headers.
func Payload(records []*kgo.Record) int64 {
	var n int
	for _, r := range records {
		n += len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			n += len(h.Key) + len(h.Value)
		}
	}
	return int64(n)
}
