package recordbatch

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire/logformat"
)

// A Decoder builds the records of one partition, equal in every field to those
// of [kgo.ProcessFetchPartition]. The exception is a timestamp outside the years
// 1678 to 2262, which franz-go wraps around and a Decoder keeps, as Java does.
// A Decoder has no state and is safe for concurrent use.
type Decoder struct {
	Topic     string
	Partition int32

	// Decompressor, if not nil, replaces the built-in codecs, and is also given
	// the codec IDs that Kafka leaves undefined. Its output is copied to the slab.
	Decompressor kgo.Decompressor
}

// Decode verifies one whole batch and appends its records with
// from <= offset < until to dst.Records, control records included. After an
// error dst.Records is as it was. As in the Java consumer, a record is passed
// over unless its offset is above those of all the records before it.
//
// Keys and values point into batch, or into dst if the batch is compressed.
func (d *Decoder) Decode(dst *Slab, batch []byte, from, until int64) error {
	dst.memory.Records = dst.Records
	err := (*logformat.Decoder)(d).Decode(&dst.memory, batch, from, until)
	dst.Records = dst.memory.Records
	return err
}

// A Slab owns the memory of decoded records: their structs, their headers and
// their decompressed bytes. Growing never moves what it has handed out.
//
// The zero value is ready to use. A Slab is not safe for concurrent use, and
// must not be copied once used.
type Slab struct {
	// Records holds what has been decoded since the last Reset.
	Records []*kgo.Record

	memory logformat.Slab
}

// Reset empties the slab for reuse. Its records, and their keys, values and
// header slices, must no longer be in use; header keys stay valid. Until they
// are overwritten, the old records keep their batches from being collected.
func (s *Slab) Reset() {
	s.Records = s.Records[:0]
	s.memory.Reset()
}
