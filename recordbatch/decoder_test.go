package recordbatch_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/recordbatch"
)

func TestDecodeWhatKafkaStored(t *testing.T) {
	logs := append(testdata(t, "*.batch"), testdata(t, "*.log")...)
	var wg sync.WaitGroup
	slabs := make([]recordbatch.Slab, len(logs))
	for i, log := range logs {
		batches := split(t, log)
		wg.Go(func() {
			for _, batch := range batches {
				if err := decoder.Decode(&slabs[i], batch, 0, math.MaxInt64); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	for i, log := range logs {
		requireAsFranzGo(t, slabs[i].Records, log)
	}
}

func randomBytes(r *rand.Rand) []byte {
	switch n := r.IntN(200); {
	case n < 30:
		return nil
	case n < 60:
		return []byte{}
	case n == 60:
		return bytes.Repeat([]byte{'x'}, r.IntN(200_000))
	default:
		return batchtest.JSONValue(r, r.IntN(300))
	}
}

func randomBatch(r *rand.Rand, base int64) batchtest.Batch {
	b := batchtest.Batch{
		BaseOffset:    base,
		LeaderEpoch:   r.Int32N(5) - 1,
		Codec:         codecs[r.IntN(len(codecs))],
		ProducerID:    r.Int64N(3),
		Transactional: r.IntN(3) == 0,
		LogAppendTime: r.IntN(4) == 0,
	}
	delta := r.Int32N(2)
	for range r.IntN(30) {
		record := batchtest.Record{OffsetDelta: delta, Timestamp: r.Int64()>>r.IntN(64) - 1, Key: randomBytes(r), Value: randomBytes(r)}
		for range r.IntN(3) * r.IntN(12) {
			key := strings.Repeat(fmt.Sprint(r.IntN(1500)), r.IntN(3)*r.IntN(50))
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: randomBytes(r)})
		}
		b.Records = append(b.Records, record)
		delta += 1 + r.Int32N(2)*r.Int32N(200)
	}
	b.LastOffset = base + int64(delta)
	return b
}

func TestDecodeRandomLogs(t *testing.T) {
	var slab recordbatch.Slab
	for seed := range uint64(80) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			var log []byte
			next := int64(0)
			for range 6 {
				b := randomBatch(r, next)
				next = b.LastOffset + 1
				if magic := int8(r.IntN(5)); magic < 2 && len(b.Records) > 0 && b.Codec != kgo.CodecZstd {
					b.LogAppendTime = b.LogAppendTime && b.Codec == kgo.CodecNone
					log = append(log, b.Legacy(magic)...)
				} else {
					log = append(log, b.Bytes()...)
				}
			}
			want, err := franzGo(log)
			if err != nil {
				t.Fatal(err)
			}
			from, until := int64(math.MinInt64), int64(math.MaxInt64)
			if seed%2 == 0 {
				from, until = r.Int64N(next/2), next/2+r.Int64N(next/2)
			}
			want = slices.DeleteFunc(want, func(r *kgo.Record) bool { return r.Offset < from || r.Offset >= until })

			if slab.Reset(); seed%3 == 0 {
				slab = recordbatch.Slab{}
				slab.Reserve(r.IntN(100), r.IntN(100_000))
			}
			for _, batch := range split(t, log) {
				if err := decoder.Decode(&slab, batch, from, until); err != nil {
					t.Fatal(err)
				}
			}
			requireEqual(t, slab.Records, want)
			for _, r := range slab.Records {
				if cap(r.Key) != len(r.Key) || cap(r.Value) != len(r.Value) || cap(r.Headers) != len(r.Headers) {
					t.Fatalf("appending to record %d would overwrite its neighbour", r.Offset)
				}
			}
		})
	}
}

// rawBatch returns a batch at offsets 10 to 19 with the given count and body.
func rawBatch(codec kgo.CompressionCodecType, count int32, body ...byte) []byte {
	b := batchtest.Batch{BaseOffset: 10, LastOffset: 19}.Bytes()
	b[22] = byte(codec)
	binary.BigEndian.PutUint32(b[57:], uint32(count))
	return batchtest.Seal(append(b, body...))
}

func TestDecodeRefusesBadBatches(t *testing.T) {
	// Varints are zigzag: 1 stands for -1, and 2n for n.
	first := []byte{12, 0, 0, 0, 1, 1, 0}
	flipped := rawBatch(0, 1, first...)
	flipped[30]++
	tooMany := rawBatch(0, wire.MaxRecords+1, first...)
	tooMany[23] = 0x7f

	for _, c := range []struct {
		says  string
		batch []byte
		kind  error
	}{
		{"inside its header", flipped[:40], recordbatch.ErrCorrupt},
		{"67 bytes, header says 68", flipped[:67], recordbatch.ErrCorrupt},
		{"crc", flipped, recordbatch.ErrCorrupt},
		{"cannot fit", rawBatch(0, 2, first...), recordbatch.ErrCorrupt},
		{"follow the last of 0", rawBatch(0, 0, first...), recordbatch.ErrCorrupt},
		{"follow the last of 1", rawBatch(0, 1, append(first, 0)...), recordbatch.ErrCorrupt},
		{"offset 20, outside", rawBatch(0, 1, 12, 0, 0, 20, 1, 1, 0), recordbatch.ErrCorrupt},
		{"bad length", rawBatch(0, 1, 14, 0, 0, 0, 1, 1, 0), recordbatch.ErrCorrupt},
		{"bad length", rawBatch(0, 1, 1, 0, 0, 0, 1, 1, 0), recordbatch.ErrCorrupt},
		{"bad length", rawBatch(0, 1, 12, 0, 0, 0, 100, 1, 0), recordbatch.ErrCorrupt},
		{"left over", rawBatch(0, 1, 14, 0, 0, 0, 1, 1, 0, 0), recordbatch.ErrCorrupt},
		{"50 headers", rawBatch(0, 1, 12, 0, 0, 0, 1, 1, 100), recordbatch.ErrCorrupt},
		{"-1 headers", rawBatch(0, 1, 12, 0, 0, 0, 1, 1, 1), recordbatch.ErrCorrupt},
		{"header with a bad length", rawBatch(0, 1, 16, 0, 0, 0, 1, 1, 2, 1, 1), recordbatch.ErrCorrupt},
		{"gzip", rawBatch(kgo.CodecGzip, 1, first...), recordbatch.ErrCorrupt},
		{"claims more", rawBatch(kgo.CodecSnappy, 1, 0xff, 0xff, 0xff, 0x7f, 0), recordbatch.ErrCorrupt},
		{"lz4", rawBatch(kgo.CodecLz4, 1, first...), recordbatch.ErrCorrupt},
		{"zstd", rawBatch(kgo.CodecZstd, 1, first...), recordbatch.ErrCorrupt},
		{"limit", rawBatch(kgo.CodecZstd, 1, 0x28, 0xb5, 0x2f, 0xfd, 0x80, 0, 0, 0, 0, 0x7f, 1, 0, 0), recordbatch.ErrUnsupported},
		{"claims more", rawBatch(kgo.CodecZstd, 1, 0x28, 0xb5, 0x2f, 0xfd, 0x80, 0, 0, 0, 0, 0x10, 1, 0, 0), recordbatch.ErrCorrupt},
		{"codec 5", rawBatch(5, 1, first...), recordbatch.ErrUnsupported},
		{"limit", batchtest.Seal(tooMany), recordbatch.ErrUnsupported},
	} {
		var slab recordbatch.Slab
		good := rawBatch(0, 1, first...)
		decodeAll(t, &slab, good)
		err := decoder.Decode(&slab, c.batch, 0, math.MaxInt64)
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %v that says %q", err, c.kind, c.says)
		}
		if slab.Size() > 1<<20 {
			t.Errorf("%s: the slab grew to %d bytes", c.says, slab.Size())
		}
		requireAsFranzGo(t, slab.Records, good)
	}
}

type decompressorFunc func([]byte, kgo.CompressionCodecType) ([]byte, error)

func (f decompressorFunc) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	return f(src, codec)
}

func TestCustomDecompressor(t *testing.T) {
	for codec := range kgo.CompressionCodecType(8) {
		var seen kgo.CompressionCodecType
		d := recordbatch.Decoder{Decompressor: decompressorFunc(func(src []byte, c kgo.CompressionCodecType) ([]byte, error) {
			seen = c
			return src, nil
		})}
		var slab recordbatch.Slab
		batch := rawBatch(codec, 1, 14, 0, 0, 0, 1, 2, 'v', 0)
		if err := d.Decode(&slab, batch, 0, 20); err != nil || seen != codec || string(slab.Records[0].Value) != "v" {
			t.Fatalf("codec %d: decompressor saw %d, error %v", codec, seen, err)
		}

		cause := errors.New("no key")
		d.Decompressor = decompressorFunc(func([]byte, kgo.CompressionCodecType) ([]byte, error) { return nil, cause })
		if err := d.Decode(&slab, batch, 0, 20); codec != kgo.CodecNone && !errors.Is(err, cause) {
			t.Errorf("codec %d: got %v, want the decompressor's error", codec, err)
		}
	}
}

func TestLegacyWrapperOverridesTimestamps(t *testing.T) {
	records := []batchtest.Record{{Timestamp: 100}, {Timestamp: 300}}
	wrapper := batchtest.Batch{BaseOffset: 5, Codec: kgo.CodecGzip, LogAppendTime: true, Records: records}.Legacy(1)
	got := decodeAll(t, new(recordbatch.Slab), wrapper)
	if len(got) != 2 || got[0].Offset != 5 || got[0].Timestamp.UnixMilli() != 300 || got[0].Attrs.TimestampType() != 1 {
		t.Errorf("got %d records, the first %+v", len(got), got[0])
	}
}

func TestLegacyLz4HeaderChecksumIsIgnored(t *testing.T) {
	good := batchtest.Batch{Codec: kgo.CodecLz4, Records: []batchtest.Record{{Value: []byte("v")}}}.Legacy(0)
	bad := slices.Clone(good)
	bad[26+6]++
	requireAsFranzGo(t, decodeAll(t, new(recordbatch.Slab), batchtest.Seal(bad)), good)
}

func TestLegacyRefusesBadWrappers(t *testing.T) {
	message := func(offset int64, codec kgo.CompressionCodecType, magic int8) []byte {
		return batchtest.Batch{BaseOffset: offset, Codec: codec, Records: make([]batchtest.Record, 1)}.Legacy(magic)
	}
	flipped := message(1, 0, 1)
	flipped[20]++
	for says, set := range map[string][]byte{
		"no messages":       {},
		"cut short":         message(0, 0, 1)[:30],
		"inner magic":       message(0, 0, 0),
		"itself compressed": message(0, kgo.CodecGzip, 1),
		"follows":           append(message(1, 0, 1), message(1, 0, 1)...),
		"past the wrapper":  message(10, 0, 1),
		"crc":               append(message(0, 0, 1), flipped...),
	} {
		d := recordbatch.Decoder{Decompressor: decompressorFunc(func([]byte, kgo.CompressionCodecType) ([]byte, error) { return set, nil })}
		var slab recordbatch.Slab
		err := d.Decode(&slab, message(9, kgo.CodecGzip, 1), 0, 100)
		if !errors.Is(err, recordbatch.ErrCorrupt) || !strings.Contains(err.Error(), says) || len(slab.Records) != 0 {
			t.Errorf("%s: got %d records and error %v", says, len(slab.Records), err)
		}
	}
}
