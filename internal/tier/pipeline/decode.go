package pipeline

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/recordbatch"
)

// decode turns the job's first count batches into a chunk. It stops early at an error, or
// before a batch that would exceed grant by more than a quarter, even if that is the
// first. The chunk is never nil. It takes over the grant, which is adjusted to the memory
// that the chunk really holds.
func (s *stream) decode(j *job, count int, grant int64) (*Chunk, error) {
	c := &Chunk{Location: j.loc, From: j.from, Next: j.from, Epoch: -1, stream: s, charge: grant}
	if err := s.cores.Acquire(s.ctx, 1); err != nil {
		return c, err
	}
	defer s.cores.Release(1)

	var expected footprint
	for i := range count {
		expected = expected.plus(j.batches[i].footprint)
	}
	c.slab = s.newSlab(grant)
	expected.reserve(c.slab, grant/4)
	partition := j.loc.Segment.Partition
	decoder := logformat.Decoder{Topic: partition.Topic, Partition: partition.Index, Decompressor: s.Decompressor}
	var (
		err    error
		pinned int64
		seen   sample
	)
	for ; count > 0; count-- {
		b := &j.batches[0]
		before, inflated := len(c.slab.Records), c.slab.Decompressed()
		b.prefetch()
		if failure := s.decodeBatch(c, &decoder, b, min(b.LastOffset+1, j.next)); failure != nil && b.joined {
			count += s.separateFirst(j) // and the loop takes off one for the batch that they replace
			continue
		} else if failure != nil {
			err = b.stoppedBy(failure)
			break
		}
		seen.add(b.Header, c.slab.Decompressed()-inflated)
		seen.addRecords(c.slab.Records[before:])
		kept := len(c.slab.Records) > before
		if !kept || !b.Compressed() {
			pinned += int64(b.Size) // even a dropped batch, as it shares a buffer with the others
		}
		if kept && !b.Compressed() {
			c.pin(&b.batch)
		} else {
			b.release()
		}
		j.batches = j.batches[1:]
	}
	if len(j.batches) == 0 {
		c.endAt(j.next)
	}
	j.from = c.Next

	c.Records, c.Bytes = c.slab.Records, seen.payload
	s.estimator.learn(seen)
	size := c.slab.Size() + pinned
	if c.Next == c.From {
		c.Recycle()
		size = 0
	}
	var left int64
	for i := range j.batches {
		left += int64(j.batches[i].Size)
	}
	s.charge(size + left - c.charge - j.pinned)
	c.charge, j.pinned = size, left
	return c, err
}

// stoppedBy handles a failure to decode the batch. If the slab was only too small, it
// records the size that the batch needs and returns nil.
func (b *jobBatch) stoppedBy(err error) error {
	full, ok := errors.AsType[*logformat.SlabFullError](err)
	if !ok {
		return b.fail(err)
	}
	if !b.tried {
		b.footprint, b.tried = footprint{}, true
	}
	b.footprint = b.footprint.corrected(full)
	return nil
}

// decodeBatch takes the chunk to offset next, and accounts for every offset on
// the way that gives no record.
func (s *stream) decodeBatch(c *Chunk, decoder *logformat.Decoder, b *jobBatch, next int64) error {
	if s.CheckMarkers && b.Control() {
		if _, err := recordbatch.ParseMarker(b.data); err != nil {
			return err
		}
	}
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
		decode := (*logformat.Decoder).Decode
		if b.joined {
			decode = decodeJoined
		}
		if err := decode(decoder, c.slab, b.data, c.Next, next); err != nil {
			return err
		}
		records = len(c.slab.Records) - records
		offsets -= int64(records)
		if s.BatchMetrics {
			c.Metrics = append(c.Metrics, batchMetrics(b.Header, records, c.slab.Decompressed()-inflated))
		}
	}
	c.Skipped.Compacted += offsets
	c.advance(&b.batch, next)
	return nil
}

// advance moves the chunk's end to next, which b reaches.
func (c *Chunk) advance(b *batch, next int64) {
	c.Next, c.Epoch = next, b.LeaderEpoch
	if next <= b.BaseOffset {
		c.Epoch = c.Location.Lineage.At(next - 1) // the read ends in a gap before b
	}
}

// endAt passes over the offsets between the job's last batch and its end.
func (c *Chunk) endAt(next int64) {
	if c.Next < next {
		c.Skipped.Compacted += next - c.Next
		c.Next, c.Epoch = next, max(c.Epoch, c.Location.Lineage.At(next-1))
	}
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
	payload, _ := measure(records)
	return payload
}

func measure(records []*kgo.Record) (payload int64, headers int) {
	var n int
	for _, r := range records {
		n, headers = n+len(r.Key)+len(r.Value), headers+len(r.Headers)
		for _, h := range r.Headers {
			n += len(h.Key) + len(h.Value)
		}
	}
	return int64(n), headers
}
