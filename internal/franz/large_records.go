package franz

import (
	"bytes"
	"crypto/rand"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// standInOverhead is the most that franz-go counts for a stand-in's batch beyond the real
// record's bytes: the batch's length and header, and the rounding up in StandIn.
const standInOverhead = 4 + 61 + 7

// LargeRecords lets a producer write a record that fits a batch only when it is compressed.
// Kafka limits a batch's size after compression, but franz-go does so before.
//
// The producer is given a stand-in that is as large as the compressed record. LargeRecords
// is also the client's compressor, and swaps the two in the encoded batch.
type LargeRecords struct {
	timestamps  *TimestampKeeper
	compressors []kgo.Compressor // each slower and stronger than the one before
	key         []byte           // of the stand-ins; random, so that no record has it
	latest      atomic.Pointer[compressedRecord]
}

type compressedRecord struct {
	data  []byte
	codec kgo.CompressionCodecType
}

// NewLargeRecords returns a value for kgo.WithCompressor, which leaves other batches to timestamps.
func NewLargeRecords(timestamps *TimestampKeeper) (*LargeRecords, error) {
	const bestZstd = 4
	l := &LargeRecords{timestamps: timestamps, key: []byte(rand.Text())}
	for _, codec := range []kgo.CompressionCodec{kgo.Lz4Compression(), kgo.ZstdCompression(), kgo.ZstdCompression().WithLevel(bestZstd)} {
		compressor, err := kgo.DefaultCompressor(codec)
		if err != nil {
			return nil, err
		}
		l.compressors = append(l.compressors, compressor)
	}
	return l, nil
}

// StandIn returns the record to produce in place of r, which it may change, and the size of
// its batch. The record is nil if that is more than limit.
//
// A stand-in must have its batch to itself, so flush the client before and after producing it.
func (l *LargeRecords) StandIn(r *kgo.Record, limit int64) (standIn *kgo.Record, batchSize int64) {
	l.timestamps.Protect(r)
	record := kmsg.Record{Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
	}
	plain := l.timestamps.restore(encodeRecord(record))
	best := compressedRecord{plain, kgo.CodecNone}
	for _, compressor := range l.compressors {
		if data, codec := compressor.Compress(new(bytes.Buffer), plain); data != nil && len(data) < len(best.data) {
			best = compressedRecord{data, codec}
		}
		if batchSize = int64(len(best.data) + standInOverhead); batchSize <= limit {
			l.latest.Store(&best)
			// franz-go takes a compressor's result only if it is shorter. A record's framing
			// has 7 to 13 bytes, so this one is 1 to 7 bytes longer than the real one.
			padding := make([]byte, max(0, len(best.data)-len(l.key)-6))
			return &kgo.Record{Topic: r.Topic, Partition: r.Partition, Timestamp: r.Timestamp, Key: l.key, Value: padding}, batchSize
		}
	}
	return nil, batchSize
}

// Compress implements kgo.Compressor.
func (l *LargeRecords) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	const keyEnd = 64 // the first record's key, if it is a stand-in's, ends before this
	if record := l.latest.Load(); record != nil && bytes.Contains(src[:min(len(src), keyEnd)], l.key) {
		return record.data, record.codec
	}
	return l.timestamps.Compress(dst, src, flags...)
}
