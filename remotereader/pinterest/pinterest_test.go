package pinterest

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

func newReader(t *testing.T, store remotereader.Store, opts Options) *Reader {
	t.Helper()
	reader, err := New(store, opts)
	if err != nil {
		t.Fatal(err)
	}
	return reader
}

func TestKeys(t *testing.T) {
	segment, _ := layouttest.Segment(1234, 1)
	// The MD5 of prod-orders-7 starts with 9c32.
	for opts, want := range map[Options]string{
		{Prefix: "base", Cluster: "prod", EntropyBits: 5}:   "base/10011/prod/",
		{Prefix: "a/base/prod/", EntropyBits: 12}:           "a/base/100111000011/prod/",
		{Prefix: "base/", Cluster: "prod", EntropyBits: -1}: "base/prod/",
		{Prefix: "prod"}: "prod/",
	} {
		s, err := newReader(t, memstore.New(), opts).Open(t.Context(), segment)
		if err != nil || s.Name() != want+"orders-7/00000000000000001234.log" {
			t.Errorf("%+v: got %v, %v", opts, s, err)
		}
	}
	for text, opts := range map[string]Options{"no cluster": {}, "129 entropy bits": {Cluster: "prod", EntropyBits: 129}} {
		if _, err := New(memstore.New(), opts); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func TestListTopic(t *testing.T) {
	for _, bits := range []int{0, 1, 5} {
		synctest.Test(t, func(t *testing.T) {
			store := memstore.New()
			store.SetPageSize(3)
			put := func(cluster, topic string, index int32) {
				layouttest.Put(store, upload.Pinterest{Prefix: "base", Cluster: cluster, EntropyBits: bits},
					remotereader.Segment{Partition: remotereader.Partition{Topic: topic, Index: index}}, upload.Files{})
			}
			var partitions []int32
			for index := range int32(40) {
				put("prod", "orders", index)
				put("prod", "orders-7", 50+index)
				put("test", "orders", 100+index)
				partitions = append(partitions, index)
			}
			reader := newReader(t, store, Options{Prefix: "base/prod", EntropyBits: bits})
			for topic, want := range map[string][]remotereader.StoredTopic{"orders": {{Partitions: partitions}}, "order": nil} {
				if got, err := reader.ListTopic(t.Context(), topic); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("%s with %d bits: got %v, %v", topic, bits, got, err)
				}
			}
		})
	}
}

func TestPartialUploadsArePassedOver(t *testing.T) {
	store := memstore.New()
	reader := newReader(t, store, Options{Cluster: "prod"})
	store.Put("prod/orders-7/offset.wm", []byte("00000000000000000100"))
	store.Put("prod/orders-7/_metadata", []byte("{}"))
	segment, files := layouttest.Segment(100, 10)
	objects := layouttest.Put(store, upload.Pinterest{Cluster: "prod"}, segment, files)
	listed := layouttest.List(t, reader, segment.Partition, 0)
	if len(listed) != 1 {
		t.Fatalf("listed %v", listed)
	}
	for _, object := range objects {
		store.Delete(object.Key)
		if got := layouttest.List(t, reader, segment.Partition, 0); len(got) > 0 {
			t.Errorf("listed a segment without %s", object.Key)
		}
		_, err := reader.Describe(t.Context(), listed[0])
		layouttest.WantError(t, err, remotereader.ErrMissing, object.Key)
		store.Put(object.Key, object.Data)
	}
	store.Put(objects[0].Key, nil)
	_, err := reader.Describe(t.Context(), layouttest.List(t, reader, segment.Partition, 0)[0])
	layouttest.WantError(t, err, remotereader.ErrMissing, "no batch")
}

// The uploader copies Kafka's files unchanged, so those of another layout can
// stand in for them.
func TestFilesThatKafkaWrote(t *testing.T) {
	cluster := corpus.Load(t, corpus.KafkaLocal)
	short := 0
	for _, want := range layouttest.Finished(t, cluster) {
		stem := objectname.KafkaLocalFolder("", want.Partition) + objectname.Stem(want)
		files := upload.Files{Log: cluster.Objects[stem+".log"], OffsetIndex: cluster.Objects[stem+".index"], TimeIndex: cluster.Objects[stem+".timeindex"]}
		store := memstore.New()
		layouttest.Put(store, upload.Pinterest{Prefix: "base/prod", EntropyBits: 3}, want, files)
		reader := newReader(t, store, Options{Prefix: "base", Cluster: "prod", EntropyBits: 3})
		got, err := reader.Describe(t.Context(), layouttest.List(t, reader, want.Partition, 0)[0])
		if err != nil {
			t.Fatal(err)
		}

		want.ID, want.TxnIndexEmpty = remotereader.UUID{}, false
		if len(want.Epochs) > 1 {
			want.Epochs = nil
		}
		if strings.Contains(stem, "once-compacted") && got.EndOffset < want.EndOffset {
			want.EndOffset = got.EndOffset
			short++
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}

		s, err := reader.Open(t.Context(), got)
		if err != nil {
			t.Fatal(err)
		}
		log := make([]byte, got.Size)
		if err := s.ReadLog(t.Context(), log, 0); err != nil || !bytes.Equal(log, files.Log) {
			t.Errorf("%s is wrong: %v", s.Name(), err)
		}
		for _, index := range []remotereader.Index{remotereader.TransactionIndex, remotereader.LeaderEpochIndex} {
			_, err := s.ReadIndex(t.Context(), index)
			layouttest.WantError(t, err, remotereader.ErrMissing, string(index))
		}
	}
	t.Logf("%d compacted segments end before their EndOffset", short)
}
