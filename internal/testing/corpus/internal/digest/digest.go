// Package digest is the compact form in which the corpus keeps what Kafka's
// consumer returned. The packer writes it and the corpus package reads it.
package digest

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ShortLen is how many leading bytes of each record's digest are kept.
const ShortLen = 4

// A Partition describes the records of one partition, in columns that have one
// entry per record seen under read_uncommitted.
type Partition struct {
	LogAppendTime   bool
	OffsetDeltas    []int64
	TimestampDeltas []int64
	LeaderEpochs    []int32
	Committed       []bool // whether read_committed returned the record too
	Short           []byte // ShortLen bytes a record

	// The results of Sum at each isolation level.
	UncommittedSum, CommittedSum []byte
}

// Record hashes a record's partition, offset, leader epoch, timestamp, key,
// value and headers. Nil and empty bytes differ; nil and empty header lists do not.
func Record(r *kgo.Record) [sha256.Size]byte {
	b := make([]byte, 0, 128+len(r.Key)+len(r.Value))
	for _, n := range []int64{int64(r.Partition), r.Offset, int64(r.LeaderEpoch), r.Timestamp.UnixMilli(), int64(len(r.Headers))} {
		b = binary.AppendVarint(b, n)
	}
	b = appendNullable(appendNullable(b, r.Key), r.Value)
	for _, h := range r.Headers {
		b = append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...)
		b = appendNullable(b, h.Value)
	}
	return sha256.Sum256(b)
}

// Sum hashes the full digests of records, in order.
func Sum(records []*kgo.Record) []byte {
	h := sha256.New()
	for _, r := range records {
		d := Record(r)
		h.Write(d[:])
	}
	return h.Sum(nil)
}

func appendNullable(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}
