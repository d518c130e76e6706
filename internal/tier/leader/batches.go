package leader

import (
	"errors"
	"io"

	"github.com/ktier/ktier/recordbatch"
)

// EachBatch calls fn for each whole batch in the records of a fetch response,
// and stops at the first error. A last batch that was cut short is ignored.
func EachBatch(records []byte, fn func(h recordbatch.Header, batch []byte) error) error {
	for {
		h, err := recordbatch.ParseHeader(records)
		if errors.Is(err, io.ErrUnexpectedEOF) || err == nil && h.Size > len(records) {
			return nil
		}
		if err == nil {
			err = fn(h, records[:h.Size])
		}
		if err != nil {
			return err
		}
		records = records[h.Size:]
	}
}
