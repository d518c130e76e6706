package recordbatch

import (
	"github.com/ktier/ktier/internal/wire/logformat"
)

// HeaderSize is the size of a magic 2 header, and the most that [ParseHeader] reads.
const HeaderSize = 61

// A Header is the start of a batch, or of a message of magic 0 or 1.
//
// Such a message counts as one record at its own offset, with no leader epoch
// or producer. If it is compressed, it wraps records at and below that offset.
type Header struct {
	BaseOffset    int64
	LastOffset    int64 // inclusive; after compaction there may be no such record
	Size          int   // of the whole batch, in bytes
	LeaderEpoch   int32 // -1 if none
	Magic         int8
	Attributes    int16
	BaseTimestamp int64 // milliseconds; -1 if none
	MaxTimestamp  int64 // milliseconds; -1 if none
	ProducerID    int64 // -1 if none
	ProducerEpoch int16
	Count         int32 // records
}

// Transactional reports whether the batch is part of a transaction.
func (h Header) Transactional() bool { return logformat.Header(h).Transactional() }

// Control reports whether the batch holds control records instead of data.
func (h Header) Control() bool { return logformat.Header(h).Control() }

// Compressed reports whether the batch's records are compressed.
func (h Header) Compressed() bool { return logformat.Header(h).Compressed() }

// ParseHeader reads the header at the start of b, without checking the CRC or
// allocating. It returns exactly [io.ErrUnexpectedEOF] if b is too short to
// tell, and never needs more than [HeaderSize] bytes or than the batch has.
func ParseHeader(b []byte) (Header, error) {
	var h Header
	if err := (*logformat.Header)(&h).Parse(b); err != nil {
		return Header{}, err
	}
	return h, nil
}

// Verify checks that batch is exactly one whole batch with the right CRC.
func Verify(batch []byte) error {
	_, err := logformat.ParseVerified(batch)
	return err
}
