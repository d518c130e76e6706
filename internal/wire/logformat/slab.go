package logformat

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire"
)

// A Slab owns the memory of decoded records: their structs, their headers and
// their decompressed bytes. Growing never moves what it has handed out.
//
// The zero value is ready to use. A Slab is not safe for concurrent use, and
// must not be copied once used.
type Slab struct {
	// Records holds what has been decoded since the last Reset.
	Records []*kgo.Record

	// Limit, if positive, is the Size to which Decode may grow the slab, apart
	// from header keys and the spare capacity of Records. A batch that needs more
	// gives a [*SlabFullError].
	Limit int64

	records      arena[kgo.Record]
	headers      arena[kgo.RecordHeader]
	bytes        arena[byte]
	keys         keyTable
	decompressed int64
}

// A SlabFullError reports that a batch does not fit within [Slab.Limit], and what
// it needs. The batch is not at fault, and can be decoded into a larger slab.
type SlabFullError struct {
	// Records is 0 for a compressed message of magic 0 or 1 whose bytes did not
	// fit, and Headers for any batch whose bytes did not.
	Records, Headers  int
	DecompressedBytes int
}

func (e *SlabFullError) Error() string {
	return fmt.Sprintf("the slab has no room for %d records, %d headers and %d decompressed bytes", e.Records, e.Headers, e.DecompressedBytes)
}

// spare returns the bytes by which the slab may grow.
func (s *Slab) spare() int64 {
	if s.Limit <= 0 {
		return math.MaxInt64
	}
	return s.Limit - s.Size()
}

// Reserve makes room for so many more records and decompressed bytes, so that a
// run of Decode calls allocates little. It is a hint, and either number may be
// wrong; but it allocates, so bound a count that comes from an unverified header.
func (s *Slab) Reserve(records, decompressedBytes int) {
	records = min(max(records, 0), wire.MaxRecords)
	s.Records = slices.Grow(s.Records, records)
	s.records.room(records, records+records/8)
	decompressedBytes = min(decompressedBytes, wire.MaxDecompressedSize)
	s.bytes.room(decompressedBytes, decompressedBytes+decompressedBytes/8)
}

// Size returns the bytes of memory that the slab holds, used or not. The batches
// that its records point into are not counted.
func (s *Slab) Size() int64 {
	pointers := int64(cap(s.Records)) * int64(unsafe.Sizeof(uintptr(0)))
	return pointers + s.records.size() + s.headers.size() + s.bytes.size() + s.keys.size()
}

// Decompressed returns the bytes that batches have inflated to since the last Reset.
func (s *Slab) Decompressed() int64 { return s.decompressed }

// Reset empties the slab for reuse. Its records, and their keys, values and
// header slices, must no longer be in use; header keys stay valid. Until they
// are overwritten, the old records keep their batches from being collected.
func (s *Slab) Reset() {
	s.Records = s.Records[:0]
	s.records.reset()
	s.headers.reset()
	s.bytes.reset()
	s.keys.reset()
	s.decompressed = 0
}

const (
	poisonText   = "ktier: record used after release"
	poisonByte   = 0xdb
	poisonNumber = -poisonByte
)

// Poison overwrites the slab's records, headers and decompressed bytes, so that
// use after release is obvious. Call it before Reset. The keys and values of an
// uncompressed batch lie in the caller's buffer, which it leaves alone.
func (s *Slab) Poison() {
	text := slices.Clip([]byte(poisonText))
	s.records.fill(kgo.Record{Key: text, Value: text, Topic: poisonText, Partition: poisonNumber, Offset: poisonNumber})
	s.headers.fill(kgo.RecordHeader{Key: poisonText, Value: text})
	s.bytes.fill(poisonByte)
}
