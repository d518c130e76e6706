package recordbatch_test

import (
	"errors"
	"io"
	"testing"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/recordbatch"
)

func TestParseHeader(t *testing.T) {
	b := batchtest.Batch{BaseOffset: 40, LeaderEpoch: 3, ProducerID: 8, Transactional: true, LastOffset: 45,
		Records: []batchtest.Record{{Timestamp: 100}, {Timestamp: 130}}}
	for _, c := range []struct {
		batch []byte
		want  recordbatch.Header
	}{
		{b.Bytes(), recordbatch.Header{BaseOffset: 40, LastOffset: 45, Size: 75, LeaderEpoch: 3, Magic: 2, Attributes: 16,
			BaseTimestamp: 100, MaxTimestamp: 130, ProducerID: 8, Count: 2}},
		{b.Legacy(1), recordbatch.Header{BaseOffset: 40, LastOffset: 40, Size: 34, LeaderEpoch: -1, Magic: 1,
			BaseTimestamp: 100, MaxTimestamp: 100, ProducerID: -1, ProducerEpoch: -1, Count: 1}},
		{b.Legacy(0), recordbatch.Header{BaseOffset: 40, LastOffset: 40, Size: 26, LeaderEpoch: -1,
			BaseTimestamp: -1, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, Count: 1}},
	} {
		enough := min(recordbatch.HeaderSize, c.want.Size)
		if got := header(t, c.batch[:enough]); got != c.want {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
		for n := range enough {
			if _, err := recordbatch.ParseHeader(c.batch[:n]); err != io.ErrUnexpectedEOF { //nolint:errorlint // it must not be wrapped
				t.Errorf("magic %d, %d bytes: got %v", c.want.Magic, n, err)
			}
		}
		if n := testing.AllocsPerRun(5, func() { header(t, c.batch) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	}
}

func TestParseHeaderRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		at    int
		bytes string
		want  error
	}{
		"negative offset":     {0, "\x80", recordbatch.ErrCorrupt},
		"overflowing offset":  {0, "\x7f\xff\xff\xff\xff\xff\xff\xfe", recordbatch.ErrCorrupt},
		"negative length":     {8, "\x80", recordbatch.ErrCorrupt},
		"zero length":         {11, "\x00", recordbatch.ErrCorrupt},
		"length in header":    {11, "\x30", recordbatch.ErrCorrupt},
		"length past limit":   {8, "\x7f", recordbatch.ErrUnsupported},
		"negative epoch":      {12, "\x80", recordbatch.ErrCorrupt},
		"unknown magic":       {16, "\x03", recordbatch.ErrUnsupported},
		"negative last delta": {23, "\x80", recordbatch.ErrCorrupt},
		"negative count":      {57, "\x80", recordbatch.ErrCorrupt},
		"count past offsets":  {60, "\x0b", recordbatch.ErrCorrupt},
	} {
		b := rawBatch(0, 0)
		copy(b[c.at:], c.bytes)
		if _, err := recordbatch.ParseHeader(b); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestVerifyNoticesEveryCoveredByte(t *testing.T) {
	legacy := batchtest.Batch{Records: []batchtest.Record{{Value: []byte("v")}}}.Legacy(1)
	for _, batch := range [][]byte{testdata(t, "java-none.batch")[0], legacy} {
		if err := recordbatch.Verify(batch); err != nil {
			t.Fatal(err)
		}
		for i := 16; i < len(batch); i++ {
			batch[i] ^= 1
			if recordbatch.Verify(batch) == nil {
				t.Errorf("a flip in byte %d passed", i)
			}
			batch[i] ^= 1
		}
	}
}
