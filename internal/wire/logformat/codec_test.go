package logformat

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/wire"
)

type stream struct {
	name  string
	codec kgo.CompressionCodecType
	bytes []byte
}

// streams compresses plain in every framing that producers use.
func streams(t testing.TB, plain []byte) []stream {
	var buf bytes.Buffer
	through := func(w io.WriteCloser) []byte {
		_, err := w.Write(plain)
		if err := errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		defer buf.Reset()
		return bytes.Clone(buf.Bytes())
	}
	lz4With := func(opts ...lz4.Option) []byte {
		w := lz4.NewWriter(&buf)
		if err := w.Apply(opts...); err != nil {
			t.Fatal(err)
		}
		return through(w)
	}
	z, err := zstd.NewWriter(&buf, zstd.WithEncoderConcurrency(1))
	if err != nil {
		t.Fatal(err)
	}
	return []stream{
		{"gzip", kgo.CodecGzip, through(gzip.NewWriter(&buf))},
		{"bare snappy", kgo.CodecSnappy, snappy.Encode(nil, plain)},
		{"xerial snappy", kgo.CodecSnappy, xerial.Encode(nil, plain)},
		{"lz4 in 4 MiB blocks", kgo.CodecLz4, lz4With()},
		{"lz4 in 64 KiB blocks", kgo.CodecLz4, lz4With(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))},
		{"lz4 with all fields", kgo.CodecLz4, lz4With(lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain))))},
		{"zstd with a size", kgo.CodecZstd, z.EncodeAll(plain, nil)},
		{"streamed zstd", kgo.CodecZstd, through(z)},
	}
}

func TestDecompressUpToTheLimit(t *testing.T) {
	const size = 300_000
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var d Decoder
	for _, plain := range [][]byte{noise, make([]byte, size), batchtest.JSONValue(rand.New(rand.NewPCG(1, 2)), size)} {
		for _, s := range streams(t, plain) {
			for _, reserved := range []int{0, 70_000, size - 1, size, size + 1, 2 * size} {
				var slab Slab
				slab.Reserve(0, reserved)
				before := slab.Size()
				got, err := d.decompress(&slab, s.codec, s.bytes, size)
				if err != nil || !bytes.Equal(got, plain) || slab.Decompressed() != size {
					t.Errorf("%s, %d reserved: got %d bytes, error %v", s.name, reserved, len(got), err)
				}
				if reserved >= size && slab.Size() != before {
					t.Errorf("%s: grew from %d to %d bytes", s.name, before, slab.Size())
				}
			}
			for _, limit := range []int{5000, size - 1} {
				var slab Slab
				if _, err := d.decompress(&slab, s.codec, s.bytes, limit); !errors.Is(err, wire.ErrUnsupported) {
					t.Errorf("%s, limit %d: got %v", s.name, limit, err)
				}
				if slab.Size() > 2*int64(limit) {
					t.Errorf("%s, limit %d: grew to %d bytes", s.name, limit, slab.Size())
				}
			}
			_, err := d.decompress(new(Slab), s.codec, s.bytes[:len(s.bytes)-1], wire.MaxDecompressedSize)
			if !errors.Is(err, wire.ErrCorrupt) || errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s, cut short: got %v", s.name, err)
			}
		}
	}
}

func TestLz4LinkedBlocks(t *testing.T) {
	frame := []byte("\x04\x22\x4d\x18\x40\x40\xc0" +
		"\x04\x00\x00\x80abcd" + // stored
		"\x09\x00\x00\x00\x04\x04\x00\x50efghi" + // 8 bytes from 4 back, then 5 literals
		"\x00\x00\x00\x00")
	got, err := new(Decoder).decompress(new(Slab), kgo.CodecLz4, frame, 100)
	if err != nil || string(got) != "abcdabcdabcdefghi" {
		t.Errorf("got %q, error %v", got, err)
	}
}

// FuzzDecompress checks that the result does not depend on the room in the slab.
func FuzzDecompress(f *testing.F) {
	for _, s := range streams(f, batchtest.JSONValue(rand.New(rand.NewPCG(1, 2)), 2000)) {
		f.Add(uint8(s.codec), s.bytes)
	}
	const limit = 1 << 20
	var (
		d     Decoder
		roomy Slab
	)
	f.Fuzz(func(t *testing.T, id uint8, src []byte) {
		codec := kgo.CompressionCodecType(id & attrCodec)
		roomy.Reset()
		roomy.Reserve(0, limit)
		want, wantErr := d.decompress(&roomy, codec, src, limit)
		got, err := d.decompress(new(Slab), codec, src, limit)
		if (err == nil) != (wantErr == nil) || !bytes.Equal(got, want) {
			t.Fatalf("empty slab: %d bytes, %v; roomy slab: %d bytes, %v", len(got), err, len(want), wantErr)
		}
	})
}
