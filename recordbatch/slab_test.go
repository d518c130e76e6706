package recordbatch_test

import (
	"bytes"
	"context"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/recordbatch"
)

func TestWarmSlabDoesNotAllocate(t *testing.T) {
	// The other codecs keep their state in a sync.Pool, which may drop it.
	for _, codec := range []kgo.CompressionCodecType{kgo.CodecNone, kgo.CodecSnappy, kgo.CodecLz4} {
		batches := jsonBatches(4, codec, 2)
		var slab recordbatch.Slab
		decode := func() {
			slab.Reset()
			decodeAll(t, &slab, batches...)
		}
		decode()
		if n := testing.AllocsPerRun(5, decode); n != 0 {
			t.Errorf("codec %d: %v allocations", codec, n)
		}
	}
}

func TestReserveAllocatesOnce(t *testing.T) {
	batches := jsonBatches(4, kgo.CodecLz4, 0)
	var first recordbatch.Slab
	decodeAll(t, &first, batches...)

	var slab recordbatch.Slab
	slab.Reserve(len(first.Records), int(first.Decompressed()))
	reserved := slab.Size()
	if decodeAll(t, &slab, batches...); slab.Size() != reserved {
		t.Errorf("grew from %d to %d bytes", reserved, slab.Size())
	}
}

func TestSizeMatchesTheHeap(t *testing.T) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties every sync.Pool
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	batches := jsonBatches(16, kgo.CodecLz4, 2)
	var slab recordbatch.Slab
	before := heap()
	decodeAll(t, &slab, batches...)
	grown := heap() - before
	if ratio := float64(slab.Size()) / grown; ratio < 0.9 || ratio > 1.1 {
		t.Errorf("Size is %d, but the heap grew by %.0f", slab.Size(), grown)
	}
	runtime.KeepAlive(batches)
}

func TestResetOverwritesWhatUsersChanged(t *testing.T) {
	dirty := kgo.Record{
		Key: []byte("k"), Value: []byte("v"), Headers: make([]kgo.RecordHeader, 1), Timestamp: time.Now(),
		Topic: "other", Partition: 1, Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true}),
		ProducerEpoch: 9, ProducerID: 9, LeaderEpoch: 9, Offset: 9, Context: context.Background(),
	}
	for field, value := range reflect.ValueOf(dirty).Fields() {
		if value.IsZero() {
			t.Fatalf("kgo.Record has a new field, %s, which the decoder must set", field.Name)
		}
	}
	log := testdata(t, "*.log")[0]
	var slab recordbatch.Slab
	for range 3 {
		slab.Reset()
		requireAsFranzGo(t, decodeAll(t, &slab, split(t, log)...), log)
		for _, r := range slab.Records {
			clear(r.Headers)
			*r = dirty
		}
		slices.Reverse(slab.Records)
	}
}

func TestPoisonSparesOnlyHeaderKeys(t *testing.T) {
	var slab recordbatch.Slab
	records := decodeAll(t, &slab, jsonBatches(4, kgo.CodecLz4, 1)...)
	var copies []kgo.Record
	for _, r := range records {
		copies = append(copies, *r)
	}
	key := records[0].Headers[0].Key

	slab.Poison()
	for i, c := range copies {
		if records[i].Offset >= 0 || !bytes.Equal(c.Value, bytes.Repeat([]byte{0xdb}, 100)) || c.Headers[0].Key == key {
			t.Fatalf("record %d survived: %+v", i, c)
		}
	}
	if key != "header-0" {
		t.Errorf("a retained header key became %q", key)
	}
}
