// Package framing finds where one record batch ends and the next begins, in a fetch
// response or in a segment's log. It is for code that looks at batches without
// delivering their records. Records from storage come only through package pipeline,
// which also checks each batch's place in the log.
package framing

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/ktier/ktier/recordbatch"
)

// A batch begins with its base offset, and then the length of all that follows.
const (
	lengthAt  = 8
	lengthEnd = 12
)

// Cut returns the first batch, or nil if it is cut short. Like franz-go, it goes
// by the length alone, and leaves the rest of the header for a decoder to judge.
func Cut(batches []byte) (first, rest []byte) {
	if len(batches) < lengthEnd {
		return nil, batches
	}
	size := lengthEnd + int64(binary.BigEndian.Uint32(batches[lengthAt:]))
	if size > int64(len(batches)) {
		return nil, batches
	}
	return batches[:size:size], batches[size:]
}

// Each calls fn for each whole batch in the records of a fetch response, and stops
// at the first error. A last batch that was cut short is ignored.
func Each(batches []byte, fn func(h recordbatch.Header, batch []byte) error) error {
	for {
		h, err := recordbatch.ParseHeader(batches)
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		batch, rest := Cut(batches)
		if err != nil || batch == nil {
			return nil
		}
		if err := fn(h, batch); err != nil {
			return err
		}
		batches = rest
	}
}
