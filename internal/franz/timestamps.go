package franz

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A TimestampKeeper lets a producer write any of Kafka's timestamps. franz-go converts
// them to nanoseconds, which wraps those outside the years 1678 to 2262, such as one that
// was given in microseconds by mistake.
//
// Protect stamps such a record with 0, and moves its timestamp to an extra header. The
// keeper is also the client's compressor, so it sees each encoded batch, where it removes
// that header and corrects the record. The broker works out the batch's largest timestamp
// for itself.
type TimestampKeeper struct {
	compressor kgo.Compressor
	headerKey  string // random, so that no record has it
	used       atomic.Bool
}

// NewTimestampKeeper returns a keeper, to be given to kgo.WithCompressor.
func NewTimestampKeeper(compressor kgo.Compressor) *TimestampKeeper {
	return &TimestampKeeper{compressor: compressor, headerKey: rand.Text()}
}

// Protect prepares a record to be produced, and may append to its headers.
func (k *TimestampKeeper) Protect(r *kgo.Record) {
	const limit = math.MaxInt64 / int64(time.Millisecond)
	if millis := r.Timestamp.UnixMilli(); millis > limit || millis < -limit {
		k.used.Store(true)
		r.Timestamp = time.UnixMilli(0)
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: k.headerKey, Value: binary.BigEndian.AppendUint64(nil, uint64(millis))})
	}
}

// Compress implements kgo.Compressor. franz-go ignores a result that is not shorter than
// src, which a restored batch always is.
func (k *TimestampKeeper) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	src = k.restore(src)
	if compressed, codec := k.compressor.Compress(dst, src, flags...); compressed != nil && len(compressed) < len(src) {
		return compressed, codec
	}
	return src, kgo.CodecNone
}

// restore returns a batch's records as they were before Protect.
func (k *TimestampKeeper) restore(records []byte) []byte {
	if !k.used.Load() || !bytes.Contains(records, []byte(k.headerKey)) {
		return records
	}
	corrected := make([]byte, 0, len(records))
	for len(records) > 0 {
		length, n := binary.Varint(records)
		encoded := records[:n+int(length)]
		records = records[len(encoded):]

		var r kmsg.Record
		_ = r.ReadFrom(encoded) // franz-go has just encoded it
		if last := len(r.Headers) - 1; last >= 0 && r.Headers[last].Key == k.headerKey {
			r.TimestampDelta64 += int64(binary.BigEndian.Uint64(r.Headers[last].Value))
			r.TimestampDelta, r.Headers = 0, r.Headers[:last]
			encoded = encodeRecord(r)
		}
		corrected = append(corrected, encoded...)
	}
	return corrected
}

// encodeRecord returns a record as it is in a batch, whatever its Length says.
func encodeRecord(r kmsg.Record) []byte {
	r.Length = 0
	body := r.AppendTo(nil)[1:] // a length of 0 takes one byte
	return append(binary.AppendVarint(nil, int64(len(body))), body...)
}
