package logformat

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/wire"
)

func TestAFullSlabTellsTheExactSize(t *testing.T) {
	const size, limit = 300_000, 10_000
	for _, plain := range [][]byte{make([]byte, size), batchtest.JSONValue(rand.New(rand.NewPCG(1, 2)), size)} {
		for _, s := range streams(t, plain) {
			for _, d := range []Decoder{{}, {Decompressor: kgo.DefaultDecompressor()}} {
				slab := Slab{Limit: limit}
				_, err := d.decompress(&slab, s.codec, s.bytes, wire.MaxDecompressedSize)
				if full, ok := errors.AsType[*SlabFullError](err); !ok || full.DecompressedBytes != size || slab.Size() > limit+1 {
					t.Errorf("%s: got %v in a slab of %d bytes", s.name, err, slab.Size())
				}
				slab = Slab{Limit: size}
				slab.Reserve(0, size)
				if got, err := d.decompress(&slab, s.codec, s.bytes, wire.MaxDecompressedSize); err != nil || !bytes.Equal(got, plain) {
					t.Errorf("%s: with that room, got %d bytes and %v", s.name, len(got), err)
				}
			}
			_, err := (&Decoder{Decompressor: Codecs{Limit: size - 1}}).decompress(&Slab{Limit: limit}, s.codec, s.bytes, wire.MaxDecompressedSize)
			if !errors.Is(err, wire.ErrUnsupported) || !errors.Is(err, kgo.ErrMaxDecompress) {
				t.Errorf("%s: past the limit of the codecs, got %v", s.name, err)
			}
		}
	}
}

func TestRecordsAndHeadersKeepToTheLimit(t *testing.T) {
	const limit = 100_000
	many := batchtest.Batch{Codec: kgo.CodecGzip, Records: make([]batchtest.Record, 1000)}
	headed := batchtest.Batch{Records: []batchtest.Record{{Headers: make([]kgo.RecordHeader, 2000)}, {Headers: make([]kgo.RecordHeader, 3000)}}}
	for _, c := range []struct {
		batch            []byte
		records, headers int
	}{{many.Bytes(), 1000, 0}, {many.Legacy(1), 1000, 0}, {headed.Bytes(), 2, 5000}} {
		slab := Slab{Limit: limit}
		err := new(Decoder).Decode(&slab, c.batch, 0, math.MaxInt64)
		full, ok := errors.AsType[*SlabFullError](err)
		if !ok || full.Records != c.records || full.Headers != c.headers || slab.Size() > limit || len(slab.Records) > 0 {
			t.Errorf("got %v in a slab of %d bytes, want %d records and %d headers", err, slab.Size(), c.records, c.headers)
		}
	}
}
