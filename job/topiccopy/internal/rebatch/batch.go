package rebatch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

// The positions of a batch's fields. Package logformat draws the header.
const (
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	sequenceAt        = 53
	countAt           = 57
)

// These are the most bytes that Kafka adds to a record and to a header.
const (
	recordOverhead = 32
	headerOverhead = 10
)

// The bits of a batch's attributes that a copy looks at.
const (
	codecBits     = 0b111
	logAppendTime = 1 << 3
	deleteHorizon = 1 << 6
)

// A Batch is a record batch for the target. ktier encodes it, since franz-go's producer
// chooses its own sequences, and wraps timestamps outside the years 1678 to 2262.
type Batch struct {
	progress.PendingBatch
	Data  []byte // the header, and then the records
	codec kgo.CompressionCodecType
	Runs  []target.Span // the source's offsets that it has
	Size  int64         // about the most that the target stores for it

	// borrowed says that Data is still the source's, and must not be changed or kept.
	borrowed bool

	baseTimestamp, MaxTimestamp int64
}

// FirstOffset returns that of the first record in the source.
func (b *Batch) FirstOffset() int64 { return b.Runs[0].Start }

// wholeBatch borrows a stored batch that has a record at each of its offsets.
func wholeBatch(stored input.Batch) *Batch {
	return &Batch{
		PendingBatch: progress.PendingBatch{Records: stored.Count, From: stored.LastOffset + 1, LeaderEpoch: KnownEpoch(stored.LeaderEpoch)},
		Data:         stored.Data, borrowed: true, codec: kgo.CompressionCodecType(stored.Attributes & codecBits),
		Runs: []target.Span{{Start: stored.BaseOffset, End: stored.LastOffset + 1}}, Size: int64(stored.Size),
		baseTimestamp: stored.BaseTimestamp, MaxTimestamp: stored.MaxTimestamp,
	}
}

// KnownEpoch returns nil for the leader epoch -1.
func KnownEpoch(epoch int32) *int32 {
	if epoch < 0 {
		return nil
	}
	return &epoch
}

// draftBuffers hold batches while records are added to them.
var draftBuffers = sync.Pool{New: func() any { return new([fullBatchBytes]byte) }}

// maxSize returns the most that a record adds to a batch.
func maxSize(r *kgo.Record) int {
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// add encodes a record. Null bytes stay null, and empty ones stay empty.
func (b *Batch) add(r *kgo.Record) {
	stamp := r.Timestamp.UnixMilli()
	size := fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	data := appendHead(b.Data, stamp-b.baseTimestamp, int64(b.Records), size)
	data = binary.AppendVarint(appendNullable(appendNullable(data, r.Key), r.Value), int64(len(r.Headers)))
	for _, h := range r.Headers {
		data = appendNullable(append(binary.AppendVarint(data, int64(len(h.Key))), h.Key...), h.Value)
	}
	b.Data = data
	b.note(target.Span{Start: r.Offset, End: r.Offset + 1}, stamp)
}

// note counts the records that have been added for some offsets of the source, and their latest timestamp.
func (b *Batch) note(run target.Span, stamp int64) {
	b.Records, b.From, b.MaxTimestamp = b.Records+int32(run.End-run.Start), run.End, max(b.MaxTimestamp, stamp)
	if last := len(b.Runs) - 1; last >= 0 && b.Runs[last].End == run.Start {
		b.Runs[last].End = run.End
	} else {
		b.Runs = append(b.Runs, run)
	}
}

// appendHead starts a record whose key, value and headers take size bytes. If the timestamp's delta has
// overflowed, so does the reader's sum.
func appendHead(dst []byte, timestampDelta, offsetDelta int64, size int) []byte {
	length := 1 + varintSize(timestampDelta) + varintSize(offsetDelta) + size
	dst = append(binary.AppendVarint(dst, int64(length)), 0) // no attributes
	return binary.AppendVarint(binary.AppendVarint(dst, timestampDelta), offsetDelta)
}

func varintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }

// fieldSize is also right for null, whose length of -1 takes one byte as 0 does.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func appendNullable(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteHeader completes the batch.
func (b *Batch) WriteHeader(producer target.ProducerID) {
	if b.borrowed {
		b.Data, b.borrowed = bytes.Clone(b.Data), false
	}
	order := binary.BigEndian
	order.PutUint64(b.Data, 0)
	order.PutUint32(b.Data[lengthAt:], uint32(len(b.Data)-leaderEpochAt))
	order.PutUint32(b.Data[leaderEpochAt:], math.MaxUint32)
	b.Data[magicAt] = 2
	order.PutUint16(b.Data[attributesAt:], uint16(b.codec))
	order.PutUint32(b.Data[lastOffsetDeltaAt:], uint32(b.Records-1))
	order.PutUint64(b.Data[baseTimestampAt:], uint64(b.baseTimestamp))
	order.PutUint64(b.Data[maxTimestampAt:], uint64(b.MaxTimestamp))
	order.PutUint64(b.Data[producerIDAt:], uint64(producer.ID))
	order.PutUint16(b.Data[producerEpochAt:], uint16(producer.Epoch))
	order.PutUint32(b.Data[sequenceAt:], uint32(b.Sequence))
	order.PutUint32(b.Data[countAt:], uint32(b.Records))
	order.PutUint32(b.Data[crcAt:], crc32.Checksum(b.Data[attributesAt:], castagnoli))
}
