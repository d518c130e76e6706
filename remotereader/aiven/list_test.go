package aiven

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

func TestListTopic(t *testing.T) {
	a, b := remotereader.UUID{1}, remotereader.UUID{0xfb, 0xff}
	store := memstore.New()
	store.SetPageSize(2)
	for _, folder := range []string{
		"orders-" + a.String() + "/10", "orders-" + a.String() + "/2", "orders-" + b.String() + "/0",
		"orders-" + a.String() + "/03", "orders-" + a.String() + "/tmp", "orders-backup/0",
		"orders-7-" + a.String() + "/5", "orders-" + a.String() + "-" + b.String() + "/6", "orders2-" + a.String() + "/7",
	} {
		store.Put("ts"+folder+"/x", nil)
	}
	reader := New(store, Options{Prefix: "ts"})
	for topic, want := range map[string][]remotereader.StoredTopic{
		"orders":   {{ID: b, Partitions: []int32{0}}, {ID: a, Partitions: []int32{2, 10}}},
		"orders-7": {{ID: a, Partitions: []int32{5}}},
		"order":    nil,
	} {
		if got, err := reader.ListTopic(t.Context(), topic); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v, want %v", topic, got, err, want)
		}
	}
}

func TestListSegmentsPassesOverPartialOnes(t *testing.T) {
	store := memstore.New()
	var whole []remotereader.Segment
	for i := range 32 {
		segment, files := layouttest.Segment(int64(i/2*10), 1)
		segment.ID[15] = byte(i)
		present := i*3%8 | i/24*7 // a bit for each object
		for n, object := range (upload.Aiven{}).Objects(segment, files) {
			if present&(1<<n) != 0 {
				store.Put(object.Key, object.Data)
			}
			for _, foreign := range []string{".tmp", "/x.log", "x"} {
				store.Put(object.Key+foreign, nil)
			}
		}
		if present == 7 {
			whole = append(whole, remotereader.Segment{Partition: segment.Partition, ID: segment.ID, StartOffset: segment.StartOffset})
		}
	}
	reader := New(store, Options{})
	for pageSize := 1; pageSize <= 13; pageSize++ {
		store.SetPageSize(pageSize)
		for from, want := range map[int64][]remotereader.Segment{-1: whole, whole[1].StartOffset: whole[1:], whole[1].StartOffset + 1: whole[2:], 1000: nil} {
			if got := layouttest.List(t, reader, whole[0].Partition, from); !reflect.DeepEqual(got, want) {
				t.Fatalf("from %d in pages of %d: got %v, want %v", from, pageSize, got, want)
			}
		}
	}
}

func TestListingFromTheMiddleTakesOnePage(t *testing.T) {
	var partition remotereader.Partition
	store := memstore.New()
	for i := range 100_000 {
		stem := fmt.Sprintf("-%[1]s/0/%020[2]d-%[1]s", partition.TopicID, i*10)
		for _, suffix := range []string{".indexes", ".log", ".rsm-manifest"} {
			store.Put(stem+suffix, nil)
		}
	}
	var first int64
	for segment, err := range New(store, Options{}).ListSegments(t.Context(), partition, 500_001) {
		first = must(segment, err).StartOffset
		break
	}
	if first != 500_010 || store.Lists() != 1 || store.Reads() != 0 {
		t.Errorf("reached offset %d in %d listings and %d reads", first, store.Lists(), store.Reads())
	}
}

func TestDescribeOfGrowingManifest(t *testing.T) {
	segment, files := layouttest.Segment(100, 1)
	store := memstore.New()
	object := layouttest.Put(store, upload.Aiven{}, segment, files)[2]
	reader := New(store, Options{})
	for size := range object.Data {
		store.Put(object.Key, object.Data[:size])
		_, err := reader.Describe(t.Context(), segment)
		layouttest.WantError(t, err, remotereader.ErrMissing, object.Key)
	}
}
