package pipeline

import (
	"errors"
	"testing"

	"github.com/ktier/ktier/recordbatch"
)

func TestSequence(t *testing.T) {
	s := sequence{next: 10, end: 30, epoch: -1}
	for _, c := range []struct {
		base, last   int64
		epoch        int32
		gap, corrupt bool
	}{
		{9, 12, 0, false, true},
		{10, 12, 2, false, false},
		{12, 13, 2, false, true},
		{13, 13, -1, false, false},
		{14, 14, 1, false, true},
		{15, 20, 3, true, false},
		{21, 31, 3, false, true},
		{21, 30, 3, false, false},
	} {
		gap, err := s.advance(recordbatch.Header{BaseOffset: c.base, LastOffset: c.last, LeaderEpoch: c.epoch})
		if gap != c.gap || errors.Is(err, recordbatch.ErrCorrupt) != c.corrupt {
			t.Errorf("%+v: got gap %v, error %v", c, gap, err)
		}
	}
}
