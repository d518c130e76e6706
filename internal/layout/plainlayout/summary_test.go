package plainlayout

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

const start = 100

// summarize also returns how many bytes it downloaded.
func summarize(t *testing.T, files upload.Files) (Summary, int64, error) {
	store := memstore.New()
	store.Put("s.log", files.Log)
	store.Put("s.index", files.OffsetIndex)
	store.Put("s.timeindex", files.TimeIndex)
	s := Segment{Bucket: remotereader.NewBucket(store, remotereader.RetryPolicy{DisableRacing: true}), Stem: "s"}
	summary, err := s.Summarize(t.Context(), remotereader.Segment{StartOffset: start})
	return summary, store.BytesRead(), err
}

func batch(offset, timestamp int64, size int) batchtest.Batch {
	return batchtest.Batch{BaseOffset: offset, Records: []batchtest.Record{{Timestamp: timestamp, Value: make([]byte, size)}}}
}

func indexed(batches ...[]byte) upload.Files {
	files := upload.Files{Log: slices.Concat(batches...)}
	files.OffsetIndex, files.TimeIndex, _ = upload.Index(files.Log, start)
	return files
}

// peaked has the offsets up to 111, and its greatest timestamp, 90, at 106.
func peaked() upload.Files {
	var batches [][]byte
	for i, timestamp := range []int64{10, 20, 30, 40, 50, 60, 90, 70, 70, 80, 80, 85} {
		batches = append(batches, batch(start+int64(i), timestamp, 2100).Bytes())
	}
	return indexed(batches...)
}

func wantSummary(t *testing.T, files upload.Files, end, maxTimestamp int64) (Summary, int64) {
	t.Helper()
	summary, downloaded, err := summarize(t, files)
	if got := summary.Segment; err != nil || got.EndOffset != end || got.MaxTimestamp != maxTimestamp || got.Size != int64(len(files.Log)) {
		t.Fatalf("got %+v, %v, want offset %d and timestamp %d", got, err, end, maxTimestamp)
	}
	return summary, downloaded
}

func TestGoodIndexesSpareTheLog(t *testing.T) {
	want, files := layouttest.Segment(start, 1000)
	summary, downloaded := wantSummary(t, files, want.EndOffset, want.MaxTimestamp)
	if !summary.Whole || downloaded > want.Size/50 {
		t.Errorf("downloaded %d bytes of %d; Whole is %t", downloaded, want.Size, summary.Whole)
	}
}

func TestDamagedIndexesChangeNothing(t *testing.T) {
	files := peaked()
	for _, index := range []*[]byte{&files.OffsetIndex, &files.TimeIndex} {
		good := *index
		for i := range good {
			*index = good[:i]
			wantSummary(t, files, 111, 90)
			for bit := range 8 {
				*index = bytes.Clone(good)
				(*index)[i] ^= 1 << bit
				wantSummary(t, files, 111, 90)
			}
		}
		*index = slices.Concat(good, make([]byte, 240))
		wantSummary(t, files, 111, 90)
		*index = good
	}
}

func TestScanCrossesWindows(t *testing.T) {
	log := slices.Concat(batch(100, 9, windowBytes-100).Bytes(), batch(101, 1, windowBytes+1).Bytes(), batch(102, 2, 1).Bytes())
	if _, downloaded := wantSummary(t, upload.Files{Log: log}, 102, 9); downloaded != int64(len(log)) {
		t.Errorf("downloaded %d bytes of %d", downloaded, len(log))
	}
}

func TestOldMessageFormats(t *testing.T) {
	wantSummary(t, indexed(batch(100, 5, 1).Legacy(0), batch(101, 6, 1).Legacy(0)), 101, -1)
	wantSummary(t, indexed(batch(100, 7, 5000).Legacy(1), batch(101, 6, 1).Legacy(1)), 101, 7)
}

func TestDamagedLog(t *testing.T) {
	first, last := batch(100, 1, 10).Bytes(), batch(101, 2, 10).Bytes()
	for text, damage := range map[string]func(last []byte) []byte{
		"run past the log's end": func(b []byte) []byte { return b[:len(b)-1] },
		"unexpected EOF":         func(b []byte) []byte { return b[:20] },
		"batch at position":      func(b []byte) []byte { b[len(b)-2]++; return b },
		"cannot follow":          func(b []byte) []byte { binary.BigEndian.PutUint64(b, 100); return b },
		"an index contradicts":   func(b []byte) []byte { binary.BigEndian.PutUint64(b, 103); return b },
	} {
		files := indexed(first, last)
		files.Log = slices.Concat(first, damage(bytes.Clone(last)))
		_, _, err := summarize(t, files)
		layouttest.WantError(t, err, remotereader.ErrCorrupt, "s.log", text)
	}
}

func TestGapIsNoDamage(t *testing.T) {
	wantSummary(t, indexed(batch(100, 1, 10).Bytes(), batch(150, 2, 10).Bytes()), 150, 2)
	wantSummary(t, indexed(batch(120, 2, 10).Bytes(), batch(150, 2, 10).Bytes()), 150, 2)
}

func FuzzIndexes(f *testing.F) {
	files := peaked()
	f.Add(files.OffsetIndex, files.TimeIndex)
	f.Fuzz(func(t *testing.T, offsets, times []byte) {
		summary, _, err := summarize(t, upload.Files{Log: files.Log, OffsetIndex: offsets, TimeIndex: times})
		if err != nil || summary.Segment.EndOffset != 111 {
			t.Fatalf("got %+v, %v", summary, err)
		}
	})
}

func FuzzLog(f *testing.F) {
	files := indexed(batch(100, 1, 10).Bytes(), batch(101, 2, 10).Legacy(1), batch(105, 3, 10).Bytes())
	f.Add(files.Log)
	f.Fuzz(func(t *testing.T, log []byte) {
		summary, _, err := summarize(t, upload.Files{Log: log, TimeIndex: files.TimeIndex})
		if err == nil && (summary.Segment.EndOffset < start) != (len(log) == 0) {
			t.Fatalf("got %+v", summary)
		}
		if err != nil && !errors.Is(err, remotereader.ErrCorrupt) && !errors.Is(err, remotereader.ErrUnsupported) {
			t.Fatalf("error of no kind: %v", err)
		}
	})
}
