package rebatch

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/recordbatch"
)

func TestWhichStoredBatchesGoWhole(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*batchtest.Batch)
		settings settings.Values
		cut      bool
		sendCost time.Duration
		whole    bool
	}{
		"plain":                 {whole: true},
		"transactional":         {change: func(b *batchtest.Batch) { b.Transactional, b.ProducerID = true, 9 }, whole: true},
		"in the target's codec": {settings: settings.Values{settings.Compression: "zstd"}, whole: true},
		"in another codec":      {settings: settings.Values{settings.Compression: "lz4"}},
		"LogAppendTime":         {change: func(b *batchtest.Batch) { b.LogAppendTime = true }},
		"compacted":             {change: func(b *batchtest.Batch) { b.LastOffset = 500 }},
		"tiny":                  {change: func(b *batchtest.Batch) { b.Records = b.Records[:2] }},
		"cut":                   {cut: true},
		"too large":             {settings: settings.Values{settings.MaxMessage: "3000"}},
		"far from the target":   {sendCost: 5 * time.Millisecond},
	} {
		written, noise := batchtest.Batch{BaseOffset: 100, Codec: kgo.CodecZstd}, rand.NewChaCha8([32]byte{})
		for i := range int64(100) {
			value := make([]byte, 1000)
			_, _ = noise.Read(value[:100])
			written.Records = append(written.Records, batchtest.Record{Timestamp: i, Value: value})
		}
		if c.change != nil {
			c.change(&written)
		}
		stored := storedOf(t, written.Bytes())
		stored.Cut = c.cut
		u := builderFor(c.settings, c.sendCost)
		for _, b := range rebuild(t, u, stored) {
			h, _ := recordbatch.ParseHeader(b.Data)
			whole := bytes.Equal(b.Data[recordbatch.HeaderSize:], stored.Data[recordbatch.HeaderSize:])
			if whole != c.whole || h.Attributes != int16(u.target.CodecFor(kgo.CodecZstd)) {
				t.Errorf("%s: whole is %v, and the header is %+v", name, whole, h)
			}
		}
		if !bytes.Equal(stored.Data, written.Bytes()) {
			t.Errorf("%s: the source's bytes were changed", name)
		}
	}
}

func TestJoinedBatchesKeepTheirRecords(t *testing.T) {
	seeds := uint64(50)
	if testing.Short() { // under the race detector
		seeds = 3
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		field := func() []byte {
			return [][]byte{nil, {}, bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(1<<random.IntN(10)))}[min(random.IntN(6), 2)]
		}
		spread, codec := int64(1)<<random.IntN(43), kgo.CompressionCodecType(random.IntN(5))
		var batches []input.Batch
		var offset int64
		for range 30 {
			written := batchtest.Batch{BaseOffset: offset + random.Int64N(2), Codec: codec, Records: make([]batchtest.Record, 1+random.IntN(1<<random.IntN(9)))}
			for i := range written.Records {
				written.Records[i] = batchtest.Record{Timestamp: random.Int64N(spread), Key: field(), Value: field()}
				for range random.IntN(3) {
					written.Records[i].Headers = append(written.Records[i].Headers, kgo.RecordHeader{Key: string(field()), Value: field()})
				}
			}
			stored := storedOf(t, written.Bytes())
			batches, offset = append(batches, stored), stored.LastOffset+1
		}
		limit := settings.Values{settings.MaxMessage: fmt.Sprint(4096 << random.IntN(9))}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { rebuild(t, builderFor(limit, time.Second), batches...) })
	}
}

func TestOnlyUnusualBatchesAreDecodedToBeJoined(t *testing.T) {
	const lastOffsetDelta = recordbatch.HeaderSize + 7 + 3 // each record has 7 bytes
	for name, change := range map[string]func(data []byte){
		"usual":                 nil,
		"a false MaxTimestamp":  func(data []byte) { data[maxTimestampAt+7]++ },
		"a false count":         func(data []byte) { data[countAt+3], data[lastOffsetDeltaAt+3] = 1, 0 },
		"an offset out of turn": func(data []byte) { data[lastOffsetDelta] = 0 },
		"a record past the end": func(data []byte) { data[recordbatch.HeaderSize+7] += 2 },
	} {
		stored, decoded := input.Batch{Data: batchtest.Batch{Records: make([]batchtest.Record, 2)}.Bytes()}, false
		if change != nil {
			change(stored.Data)
		}
		stored.Header, _ = recordbatch.ParseHeader(stored.Data)
		stored.Records = func() ([]*kgo.Record, error) { decoded = true; return nil, nil }
		u := builderFor(nil, 0)
		must(t, u.AddStored(stored, func() error { return nil }))
		if decoded != (change != nil) || decoded != (u.Open == nil) {
			t.Errorf("%s: decoded is %v, and the open batch is %+v", name, decoded, u.Open)
		}
	}
}

func TestJoiningNamesARecordThatIsTooOld(t *testing.T) {
	now := batchtest.Record{Timestamp: time.Now().UnixMilli()}
	stored := storedOf(t, batchtest.Batch{Records: []batchtest.Record{now, {Timestamp: 5}, now}}.Bytes())
	u := builderFor(settings.Values{settings.BeforeMax: "86400000"}, 0)
	if err := u.AddStored(stored, func() error { return nil }); err == nil || !strings.Contains(err.Error(), "offset 1 ") || u.Open.Records != 1 {
		t.Errorf("got %v, and the open batch %+v", err, u.Open)
	}
}

func builderFor(configs settings.Values, sendCost time.Duration) *Builder {
	return NewBuilder(new(target.NewLimits(target.Topic{Configs: configs})), NewCores(), sendCost, nil)
}

func storedOf(t *testing.T, data []byte) input.Batch {
	h, err := recordbatch.ParseHeader(data)
	must(t, err)
	return input.Batch{Header: h, Data: data, Records: func() ([]*kgo.Record, error) { return decode(t, data), nil }}
}

// rebuild returns the target's batches, once it has checked that they have the source's records and that a broker
// would take them as they are.
func rebuild(t *testing.T, u *Builder, source ...input.Batch) []*Batch {
	describe := func(offset int64, r *kgo.Record) string {
		return fmt.Sprintf("%d %d %#v %#v %#v", offset, r.Timestamp.UnixMilli(), r.Key, r.Value, append([]kgo.RecordHeader{}, r.Headers...))
	}
	var got, want []string
	for _, stored := range source {
		must(t, u.AddStored(stored, func() error { return nil }))
		for _, r := range decode(t, stored.Data) {
			want = append(want, describe(r.Offset, r))
		}
	}
	u.Close()
	batches := u.TakeClosed()
	for _, b := range batches {
		b.WriteHeader(target.ProducerID{ID: 1})
		records, i, newest := decode(t, b.Data), int64(0), int64(math.MinInt64)
		for _, run := range b.Runs {
			for offset := run.Start; offset < run.End; offset, i = offset+1, i+1 {
				if records[i].Offset != i {
					t.Fatalf("record %d of a batch has the offset %d", i, records[i].Offset)
				}
				got, newest = append(got, describe(offset, records[i])), max(newest, records[i].Timestamp.UnixMilli())
			}
		}
		if h, _ := recordbatch.ParseHeader(b.Data); h.Size > u.batchLimit || h.MaxTimestamp != newest || int64(h.Count) != i || b.From != b.Runs[len(b.Runs)-1].End {
			t.Fatalf("%d records up to the time %d have the header %+v, and end at %d", i, newest, h, b.From)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the target's %d records differ from the source's %d", len(got), len(want))
	}
	return batches
}

// decode is franz-go's, which checks the CRC.
func decode(t *testing.T, batch []byte) []*kgo.Record {
	p, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: batch}, kgo.DefaultDecompressor(), nil)
	must(t, p.Err)
	return p.Records
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
