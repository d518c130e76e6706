package recordbatch_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/recordbatch"
)

// The results in this file are those of Kafka's Java client.

func offsetsOf(records []*kgo.Record) (offsets []int64) {
	for _, r := range records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func TestUnusualLogsThatKafkaStored(t *testing.T) {
	decode := func(name string) []*kgo.Record {
		return decodeAll(t, new(recordbatch.Slab), split(t, testdata(t, "unusual/"+name+".log")[0])...)
	}
	for name, want := range map[string][]int64{
		"gzip-zeros": {0, 1, 2, 3, 4}, "lz4-zeros": {0, 1, 2, 3, 4}, "snappy-concat": {0, 1, 2, 3, 4}, "repeated-deltas": {0, 1, 4},
	} {
		if got := offsetsOf(decode(name)); !slices.Equal(got, want) {
			t.Errorf("%s: got the offsets %v, want %v", name, got, want)
		}
	}
	for i, want := range []int64{1790000000000, 1790000001000000, 1790000002000000000, 1790000003000} {
		if got := decode("far-timestamps")[i].Timestamp.UnixMilli(); got != want {
			t.Errorf("record %d has the timestamp %d, want %d", i, got, want)
		}
	}
}

func TestEveryTimestampIsKept(t *testing.T) {
	stamps := []int64{0, -1, math.MaxInt64, math.MinInt64, 1<<58 + 1790000000000, -62135596800000, 9223372036855, -9223372036855}
	var b batchtest.Batch
	for _, stamp := range stamps {
		b.Records = append(b.Records, batchtest.Record{Timestamp: stamp})
	}
	check := func(what string, log []byte, want []int64) {
		var got []int64
		for _, r := range decodeAll(t, new(recordbatch.Slab), split(t, log)...) {
			got = append(got, r.Timestamp.UnixMilli())
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	check("magic 2", b.Bytes(), stamps)
	check("magic 1", b.Legacy(1), stamps)
	b.Codec = kgo.CodecGzip
	check("a magic 1 wrapper", b.Legacy(1), stamps)
	b.LogAppendTime = true
	check("LogAppendTime", b.Bytes(), slices.Repeat([]int64{math.MaxInt64}, len(stamps)))
}

func TestBytesAfterAStream(t *testing.T) {
	first, second := []byte{14, 0, 0, 0, 1, 2, 'a', 0}, []byte{14, 0, 0, 2, 1, 2, 'b', 0}
	both := slices.Concat(first, second)
	for codec, accepted := range map[kgo.CompressionCodecType][]string{
		kgo.CodecGzip:   {"3 zeros", "40 zeros", "40 letters", "split", "an empty stream", "4 bytes of a stream", "16 bytes of a stream"},
		kgo.CodecSnappy: {"3 zeros", "split", "an empty stream", "16 bytes of a stream"},
		kgo.CodecLz4:    {"3 zeros", "40 zeros", "40 letters", "twice", "an empty stream", "4 bytes of a stream", "16 bytes of a stream"},
		kgo.CodecZstd:   {"split", "an empty stream", "4 bytes of a stream"},
	} {
		compress := func(plain []byte) []byte { return batchtest.Compress(codec, plain) }
		if codec == kgo.CodecSnappy {
			compress = func(plain []byte) []byte { return xerial.Encode(nil, plain) }
		}
		stream := compress(both)
		for name, parts := range map[string][][]byte{
			"3 zeros": {stream, make([]byte, 3)}, "40 zeros": {stream, make([]byte, 40)}, "40 letters": {stream, bytes.Repeat([]byte{'x'}, 40)},
			"split": {compress(first), compress(second)}, "twice": {stream, stream}, "an empty stream": {stream, compress(nil)},
			"4 bytes of a stream": {stream, stream[:4]}, "cut short": {stream[:len(stream)-1]},
			"16 bytes of a stream": {stream, stream[:16]},
		} {
			if codec == kgo.CodecZstd && name == "16 bytes of a stream" {
				continue // whether that reaches its data depends on the encoder
			}
			var slab recordbatch.Slab
			err := decoder.Decode(&slab, rawBatch(codec, 2, slices.Concat(parts...)...), 0, 20)
			if !slices.Contains(accepted, name) {
				if !errors.Is(err, recordbatch.ErrCorrupt) {
					t.Errorf("codec %d, %s: got %v", codec, name, err)
				}
			} else if err != nil || len(slab.Records) != 2 || string(slab.Records[1].Value) != "b" {
				t.Errorf("codec %d, %s: got %d records and %v", codec, name, len(slab.Records), err)
			}
		}
	}
}

func TestOffsetDeltasThatDoNotRise(t *testing.T) {
	for _, c := range []struct {
		deltas      []int8
		from, until int64
		want        string // each record's offset and its place in the batch
	}{
		{[]int8{0, 0, 0}, 0, 20, "10a "},
		{[]int8{0, 1, 1, 2}, 0, 20, "10a 11b 12d "},
		{[]int8{0, 1, 1, 2}, 11, 20, "11b 12d "},
		{[]int8{0, 2, 1, 3}, 0, 20, "10a 12b 13d "},
		{[]int8{0, 2, 1, 3}, 11, 12, ""},
		{[]int8{-1, 0}, 0, 20, "10b "},
	} {
		var body []byte
		for i, delta := range c.deltas {
			body = append(body, 14, 0, 0, byte(delta<<1^delta>>7), 1, 2, byte('a'+i), 0)
		}
		var slab recordbatch.Slab
		err := decoder.Decode(&slab, rawBatch(0, int32(len(c.deltas)), body...), c.from, c.until)
		got := ""
		for _, r := range slab.Records {
			got += fmt.Sprintf("%d%s ", r.Offset, r.Value)
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: got %q and %v", c, got, err)
		}
	}
}

func TestAnyNegativeLengthIsNull(t *testing.T) {
	batch := rawBatch(0, 2, 12, 0, 0, 0, 3, 5, 0, 18, 0, 0, 2, 1, 1, 2, 2, 'k', 7)
	requireAsFranzGo(t, decodeAll(t, new(recordbatch.Slab), batch), batch)
}
