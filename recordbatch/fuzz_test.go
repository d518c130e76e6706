package recordbatch_test

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/recordbatch"
)

func addBatches(f *testing.F) {
	for _, batch := range testdata(f, "*.batch") {
		f.Add(batch)
	}
	for _, codec := range codecs[:4] {
		b := batchtest.Batch{BaseOffset: 5, Codec: codec, Records: []batchtest.Record{{Key: []byte("k")}, {Value: []byte("v")}}}
		f.Add(split(f, b.Legacy(0))[0])
		f.Add(split(f, b.Legacy(1))[0])
	}
}

// sealed repairs the length and CRC, without which few mutations would get far.
func sealed(b []byte) []byte {
	if len(b) < 26 {
		return b
	}
	return batchtest.Seal(slices.Clone(b))
}

// refused reports whether there is an error, which must be of a known kind.
func refused(t *testing.T, err error) bool {
	t.Helper()
	if err != nil && errors.Is(err, recordbatch.ErrCorrupt) == errors.Is(err, recordbatch.ErrUnsupported) {
		t.Fatalf("error is not of exactly one kind: %v", err)
	}
	return err != nil
}

// FuzzDecode requires franz-go's records from every batch that we accept. We
// refuse more than it does: it passes over malformed records in silence.
func FuzzDecode(f *testing.F) {
	addBatches(f)
	var slab recordbatch.Slab
	f.Fuzz(func(t *testing.T, b []byte) {
		b = sealed(b)
		slab.Reset()
		if refused(t, decoder.Decode(&slab, b, 0, math.MaxInt64)) {
			requireEqual(t, slab.Records, nil)
			return
		}
		h := header(t, b)
		switch {
		case h.Magic == 2 && b[22]&0x80 != 0, h.Magic < 2 && int16(b[17]) != h.Attributes:
			return // unused attribute bits, which Java ignores and franz-go does not
		case h.Magic < 2 && h.Compressed() && h.Attributes > int16(kgo.CodecLz4):
			return // franz-go ignores a wrapper's LogAppendTime and third codec bit
		}
		want, err := franzGo(b)
		if err != nil && (h.Compressed() || h.Count == 0) {
			return // we skip lz4's own checks, allow bytes after a stream, and do not inflate an empty body
		} else if err != nil {
			t.Fatalf("only franz-go fails: %v", err)
		}
		// Only a negative offset delta puts a record there, and a consumer is then past it.
		requireEqual(t, slab.Records, slices.DeleteFunc(want, func(r *kgo.Record) bool { return h.Magic == 2 && r.Offset < h.BaseOffset }))
	})
}

func FuzzParseHeader(f *testing.F) {
	addBatches(f)
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := recordbatch.ParseHeader(b)
		if errors.Is(err, io.ErrUnexpectedEOF) && len(b) < recordbatch.HeaderSize || refused(t, err) {
			return
		}
		if h.BaseOffset < 0 || h.LastOffset < h.BaseOffset || h != header(t, b[:min(len(b), h.Size, recordbatch.HeaderSize)]) {
			t.Fatalf("accepted %+v", h)
		}
		if !refused(t, recordbatch.Verify(b)) && h.Size != len(b) {
			t.Fatalf("verified %d bytes as %+v", len(b), h)
		}
	})
}

func FuzzParseMarker(f *testing.F) {
	addBatches(f)
	f.Fuzz(func(t *testing.T, b []byte) {
		b = sealed(b)
		m, err := recordbatch.ParseMarker(b)
		var slab recordbatch.Slab
		if refused(t, err) || m == recordbatch.NoMarker || decoder.Decode(&slab, b, 0, math.MaxInt64) != nil {
			return
		}
		if r := slab.Records[0]; !r.Attrs.IsControl() || (r.Key[3] == 1) != (m == recordbatch.CommitMarker) {
			t.Fatalf("marker %d from record %+v", m, r)
		}
	})
}

func FuzzParseOffsetIndex(f *testing.F) {
	f.Add(testdata(f, "*.index")[0], int64(segmentBase))
	f.Fuzz(func(t *testing.T, b []byte, base int64) {
		x, err := recordbatch.ParseOffsetIndex(b, base)
		refused(t, err)
		for _, e := range x {
			if got, _ := x.Floor(e.Offset); got != e || e.Offset < base || e.Position < 0 {
				t.Fatalf("entry %+v has floor %+v", e, got)
			}
		}
	})
}

func FuzzParseTimeIndex(f *testing.F) {
	f.Add(testdata(f, "*.timeindex")[0], int64(segmentBase))
	f.Fuzz(func(t *testing.T, b []byte, base int64) {
		x, err := recordbatch.ParseTimeIndex(b, base)
		refused(t, err)
		for _, e := range x {
			if got, _ := x.Floor(e.Timestamp); got != e || e.Offset < base {
				t.Fatalf("entry %+v has floor %+v", e, got)
			}
		}
	})
}

func FuzzParseTxnIndex(f *testing.F) {
	f.Add(testdata(f, "*.txnindex")[0])
	f.Fuzz(func(t *testing.T, b []byte) {
		x, err := recordbatch.ParseTxnIndex(b)
		refused(t, err)
		for i, e := range x {
			if e.FirstOffset > e.LastOffset || i > 0 && e.LastOffset <= x[i-1].LastOffset {
				t.Fatalf("accepted %+v", x)
			}
		}
	})
}

func FuzzParseEpochIndex(f *testing.F) {
	f.Add(testdata(f, "*checkpoint")[0])
	f.Fuzz(func(t *testing.T, b []byte) {
		x, err := recordbatch.ParseEpochIndex(b)
		refused(t, err)
		for i, e := range x {
			if e.Epoch < 0 || e.Offset < 0 || i > 0 && (e.Epoch <= x[i-1].Epoch || e.Offset < x[i-1].Offset) {
				t.Fatalf("accepted %+v", x)
			}
		}
	})
}
