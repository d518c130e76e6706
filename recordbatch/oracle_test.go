package recordbatch_test

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/recordbatch"
)

var (
	decoder         = recordbatch.Decoder{Topic: "orders", Partition: 7}
	kgoDecompressor = kgo.DefaultDecompressor()
	codecs          = []kgo.CompressionCodecType{kgo.CodecNone, kgo.CodecGzip, kgo.CodecSnappy, kgo.CodecLz4, kgo.CodecZstd}
)

// franzGo decodes a log with kgo, control records included.
func franzGo(log []byte) ([]*kgo.Record, error) {
	fp, _ := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Topic: decoder.Topic, Partition: decoder.Partition, KeepControlRecords: true},
		&kmsg.FetchResponseTopicPartition{Partition: decoder.Partition, RecordBatches: log}, kgoDecompressor, nil)
	return fp.Records, fp.Err
}

func split(t testing.TB, log []byte) (batches [][]byte) {
	t.Helper()
	for len(log) > 0 {
		size := header(t, log).Size
		batches, log = append(batches, log[:size:size]), log[size:]
	}
	return batches
}

func header(t testing.TB, b []byte) recordbatch.Header {
	t.Helper()
	h, err := recordbatch.ParseHeader(b)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func decodeAll(t testing.TB, slab *recordbatch.Slab, batches ...[]byte) []*kgo.Record {
	t.Helper()
	for _, batch := range batches {
		if err := decoder.Decode(slab, batch, 0, math.MaxInt64); err != nil {
			t.Fatal(err)
		}
	}
	return slab.Records
}

func requireEqual(t testing.TB, got, want []*kgo.Record) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d records, want %d", len(got), len(want))
	}
	for i := range got {
		// franz-go's timestamps wrap around, so TestEveryTimestampIsKept checks the rest.
		wrapped := *got[i]
		if wrapped.Attrs.TimestampType() >= 0 {
			wrapped.Timestamp = time.Unix(0, wrapped.Timestamp.UnixMilli()*1e6)
		}
		if !reflect.DeepEqual(&wrapped, want[i]) {
			t.Fatalf("record %d:\n got %+v\nwant %+v", i, *got[i], *want[i])
		}
	}
}

func requireAsFranzGo(t testing.TB, got []*kgo.Record, log []byte) {
	t.Helper()
	want, err := franzGo(log)
	if err != nil {
		t.Fatalf("franz-go: %v", err)
	}
	requireEqual(t, got, want)
}

// testdata returns the files that match a pattern, in the order of their names.
func testdata(t testing.TB, pattern string) (files [][]byte) {
	t.Helper()
	names, _ := filepath.Glob(filepath.Join("testdata", pattern))
	if len(names) == 0 {
		t.Fatalf("no testdata matches %s", pattern)
	}
	for _, name := range names {
		b, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, b)
	}
	return files
}
