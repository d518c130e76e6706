// Package batchtest writes Kafka record batches for tests, benchmarks and the
// embedded cluster. It shares no code with the decoder, and panics on a batch
// that cannot be written.
package batchtest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Batch describes a magic 2 batch.
type Batch struct {
	BaseOffset    int64
	LeaderEpoch   int32
	Codec         kgo.CompressionCodecType
	ProducerID    int64 // 0 means none, written as -1
	Transactional bool
	LogAppendTime bool  // every record then reads as having the largest timestamp
	LastOffset    int64 // 0 means that of the last record; set it for compacted or empty batches
	Records       []Record
}

// A Record is one record of a batch. A nil key or value is written as null.
type Record struct {
	OffsetDelta int32 // 0 means one after the previous record, or 0 for the first
	Timestamp   int64
	Key, Value  []byte
	Headers     []kgo.RecordHeader
}

const (
	attrLogAppendTime = 1 << 3
	attrTransactional = 1 << 4
	attrControl       = 1 << 5
)

// Bytes returns the batch as a broker stores it.
func (b Batch) Bytes() []byte { return b.encode(0) }

// Marker returns the control batch that ends a transaction.
func Marker(offset int64, epoch int32, producerID, timestamp int64, commit bool) []byte {
	key := []byte{0, 0, 0, 0} // version, type
	if commit {
		key[3] = 1
	}
	value := make([]byte, 6) // version, coordinator epoch
	return Batch{
		BaseOffset:    offset,
		LeaderEpoch:   epoch,
		ProducerID:    producerID,
		Transactional: true,
		Records:       []Record{{Timestamp: timestamp, Key: key, Value: value}},
	}.encode(attrControl)
}

func (b Batch) encode(attrs int16) []byte {
	out := kmsg.RecordBatch{
		FirstOffset:          b.BaseOffset,
		PartitionLeaderEpoch: b.LeaderEpoch,
		Magic:                2,
		Attributes:           attrs | int16(b.Codec),
		FirstTimestamp:       -1,
		MaxTimestamp:         -1,
		ProducerID:           -1,
		ProducerEpoch:        -1,
		FirstSequence:        -1,
		NumRecords:           int32(len(b.Records)),
	}
	if b.ProducerID != 0 && b.ProducerID != -1 {
		out.ProducerID, out.ProducerEpoch = b.ProducerID, 0
		if attrs&attrControl == 0 {
			out.FirstSequence = 0
		}
	}
	if b.Transactional {
		out.Attributes |= attrTransactional
	}
	if b.LogAppendTime {
		out.Attributes |= attrLogAppendTime
	}

	var records, body []byte
	delta := int32(-1)
	for i, r := range b.Records {
		if i == 0 {
			out.FirstTimestamp = r.Timestamp
		}
		delta = r.deltaAfter(delta)
		out.LastOffsetDelta = delta
		out.MaxTimestamp = max(out.MaxTimestamp, r.Timestamp)
		body = r.appendTo(body[:0], delta, out.FirstTimestamp)
		records = append(binary.AppendVarint(records, int64(len(body))), body...)
	}
	if b.LastOffset != 0 {
		out.LastOffsetDelta = int32(b.LastOffset - b.BaseOffset)
	}
	if len(b.Records) == 0 {
		out.Attributes &^= 7 // Kafka's cleaner writes empty batches uncompressed
	} else {
		records = Compress(b.Codec, records)
	}
	out.Records = records
	return Seal(out.AppendTo(make([]byte, 0, 61+len(records))))
}

func (r Record) deltaAfter(previous int32) int32 {
	if r.OffsetDelta != 0 {
		return r.OffsetDelta
	}
	return previous + 1
}

func (r Record) appendTo(dst []byte, delta int32, baseTimestamp int64) []byte {
	dst = append(dst, 0) // attributes
	dst = binary.AppendVarint(dst, r.Timestamp-baseTimestamp)
	dst = binary.AppendVarint(dst, int64(delta))
	dst = appendVarBytes(appendVarBytes(dst, r.Key), r.Value)
	dst = binary.AppendVarint(dst, int64(len(r.Headers)))
	for _, h := range r.Headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = appendVarBytes(dst, h.Value)
	}
	return dst
}

func appendVarBytes(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// At returns a copy of a magic 2 batch with another base offset.
func At(batch []byte, baseOffset int64) []byte {
	moved := bytes.Clone(batch)
	binary.BigEndian.PutUint64(moved, uint64(baseOffset))
	return moved
}

// Seal sets the length and CRC of a batch of any magic, in place, and returns
// it. Call it after editing a batch to get past those two checks.
func Seal(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	if batch[16] < 2 {
		binary.BigEndian.PutUint32(batch[12:], crc32.ChecksumIEEE(batch[16:]))
	} else {
		binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	}
	return batch
}

// compressors is indexed by codec. They are kept because each pools its encoders.
var compressors = sync.OnceValue(func() []kgo.Compressor {
	all := []kgo.Compressor{nil}
	for _, codec := range []kgo.CompressionCodec{
		kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		c, err := kgo.DefaultCompressor(codec)
		if err != nil {
			panic(err)
		}
		all = append(all, c)
	}
	return all
})

// Compress leaves the bytes as they are for a codec that Kafka does not define.
func Compress(codec kgo.CompressionCodecType, src []byte) []byte {
	if codec == kgo.CodecNone || codec > kgo.CodecZstd {
		return src
	}
	out, used := compressors()[codec].Compress(new(bytes.Buffer), src)
	if used != codec {
		panic(fmt.Sprintf("batchtest: asked for codec %d, got %d", codec, used))
	}
	return out
}
