package aiven

import (
	"bytes"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

func TestChunkTable(t *testing.T) {
	// The first is from the plugin's own tests.
	const three, four = "KLUv/SAPeQAAAAAAAwAAAAoBAAoAAAAe", "KLUv/SATmQAAAAAABAAAA+gCAAABLAAKAAAATQ=="
	for _, test := range []struct {
		table              string
		chunkSize, logSize int32
		starts             []int64
		kind               error
	}{
		{three, 100, 250, []int64{0, 10, 30, 60}, nil},
		{four, 2000, 8000, []int64{0, 1000, 2300, 3310, 3387}, nil},
		{"KLUv/SAIQQAAAAAAAQAAAE0=", 1<<30 - 1, 100, []int64{0, 77}, nil},
		{three, 100, 301, nil, remotereader.ErrCorrupt},
		{four, 100, 400, nil, remotereader.ErrCorrupt},
		{three, 1, maxChunks + 1, nil, remotereader.ErrUnsupported},
		{three, maxChunkBytes + 1, 3 * maxChunkBytes, nil, remotereader.ErrUnsupported},
	} {
		m := manifest{Compression: true, Chunks: chunkIndex{
			Type: "variable", ChunkSize: test.chunkSize, FileSize: &test.logSize,
			StoredSizes: must(base64.StdEncoding.DecodeString(test.table)),
		}}
		got, err := m.chunkTable(newDecompressor())
		if !errors.Is(err, test.kind) || err == nil && !slices.Equal(got.starts, test.starts) {
			t.Errorf("%+v: got %v, %v", test, got.starts, err)
		}
	}
}

func TestCustomMetadata(t *testing.T) {
	configured := place{"new/", "computed"}
	for data, want := range map[string]place{
		"":                     configured,
		"\x00":                 configured,
		"\x01\x00\x02\xf0\x2e": configured,
		"\x01\x01\x01\x01":     {"", "computed"},
		"\x04\x00\x02\xf0\x2e\x01\x04\x04ts/\x02\x02\x02k\x09\x01?": {"ts/", "k"},
	} {
		if got, err := parseCustomMetadata([]byte(data), configured); err != nil || got != want {
			t.Errorf("%q: got %v, %v, want %v", data, got, err, want)
		}
	}
	for _, data := range []string{"\x01", "\x80", "\x00\x00", "\x01\x01\x09ab", "\x01\x01\x01\x00", "\x01\x02\x02\x09a", "\xff\xff\xff\xff\x7f"} {
		_, err := parseCustomMetadata([]byte(data), configured)
		layouttest.WantError(t, err, remotereader.ErrCorrupt, "custom metadata")
	}
}

func wantKind(t *testing.T, err error) {
	if !errors.Is(err, remotereader.ErrCorrupt) && !errors.Is(err, remotereader.ErrUnsupported) {
		t.Fatalf("error of no kind: %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	for key, data := range corpus.Load(f, corpus.Aiven).Objects {
		if strings.Contains(key, "/transforms-") && strings.HasSuffix(key, ".rsm-manifest") {
			f.Add(data)
		}
	}
	zstd, keys := newDecompressor(), corpusKeys(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseManifest(data)
		if err != nil {
			wantKind(t, err)
			return
		}
		if _, err := m.describe(remotereader.Segment{StartOffset: *m.Segment.StartOffset}); err != nil {
			wantKind(t, err)
		}
		table, err := m.chunkTable(zstd)
		if err == nil && m.Encryption != nil {
			_, err = m.Encryption.unwrap(keys)
		}
		if err != nil {
			wantKind(t, err)
		} else if n := table.count(); table.start(n) != table.logSize || table.storedStart(n) < n {
			t.Fatalf("%d chunks do not cover the log: %+v", n, table)
		}
	})
}

func FuzzChunkSizes(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x03\x00\x00\x00\x0a\x01\x00\x0a\x00\x00\x00\x1e"), uint16(3))
	f.Add([]byte("\x00\x00\x00\x01\x00\x00\x00\x4d"), uint16(1))
	f.Add([]byte("\x00\x00\x00\x00"), uint16(0))
	f.Fuzz(func(t *testing.T, packed []byte, n uint16) {
		sizes, err := parseChunkSizes(packed, int64(n))
		if err != nil {
			wantKind(t, err)
		} else if len(sizes) != int(n) {
			t.Fatalf("got %d sizes, want %d", len(sizes), n)
		}
	})
}

func FuzzCustomMetadata(f *testing.F) {
	for _, segment := range layouttest.Finished(f, corpus.Load(f, corpus.Aiven)) {
		if segment.CustomMetadata != nil {
			f.Add(segment.CustomMetadata)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := parseCustomMetadata(data, place{})
		if err != nil {
			wantKind(t, err)
		} else if !bytes.Contains(data, []byte(got.prefix)) || !bytes.Contains(data, []byte(got.path)) {
			t.Fatalf("%q is not in the input", got)
		}
	})
}

func FuzzChunk(f *testing.F) {
	segment, files := layouttest.Segment(0, 1)
	f.Add(upload.Aiven{Compress: true}.Objects(segment, files)[0].Data, uint16(len(files.Log)))
	s := &segmentReader{reader: New(memstore.New(), Options{}), compressed: true}
	f.Fuzz(func(t *testing.T, frame []byte, size uint16) {
		buf := make([]byte, int(size)+64)
		if err := s.inflate(buf[:size], frame); err != nil {
			wantKind(t, err)
		}
		if slices.Max(buf[size:]) != 0 {
			t.Fatal("wrote past the chunk")
		}
	})
}
