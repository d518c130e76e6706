// Package layouttest holds what the tests of the bucket layouts share.
package layouttest

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// Bucket returns a copy of a recorded cluster's bucket.
func Bucket(cluster *corpus.Cluster) *memstore.Store {
	store := memstore.New()
	for key, data := range cluster.Objects {
		store.Put(key, data)
	}
	return store
}

// Finished returns the segments that the cluster's metadata topic leaves in
// the finished state, by topic, partition and start offset.
func Finished(tb testing.TB, cluster *corpus.Cluster) []remotereader.Segment {
	tb.Helper()
	segments := make(map[remotereader.UUID]remotereader.Segment)
	states := make(map[remotereader.UUID]segmeta.State)
	for _, raw := range cluster.MetadataRecords {
		record, err := segmeta.Decode(raw.Value)
		if err != nil {
			tb.Fatal(err)
		}
		segment := record.Segment
		if record.Kind == segmeta.KindUpdate {
			segment = segments[segment.ID]
			segment.CustomMetadata = record.Segment.CustomMetadata
		}
		segments[segment.ID], states[segment.ID] = segment, record.State
	}
	var finished []remotereader.Segment
	for id, segment := range segments {
		if states[id] == segmeta.CopyFinished {
			finished = append(finished, segment)
		}
	}
	if len(finished) == 0 {
		tb.Fatal("the cluster has no finished segment")
	}
	slices.SortFunc(finished, func(a, b remotereader.Segment) int {
		return cmp.Or(cmp.Compare(a.Partition.String(), b.Partition.String()),
			cmp.Compare(a.StartOffset, b.StartOffset), cmp.Compare(a.ID.String(), b.ID.String()))
	})
	return finished
}

// List returns what ListSegments yields.
func List(tb testing.TB, lister remotereader.SegmentLister, partition remotereader.Partition, from int64) []remotereader.Segment {
	tb.Helper()
	var segments []remotereader.Segment
	for segment, err := range lister.ListSegments(tb.Context(), partition, from) {
		if err != nil {
			tb.Fatal(err)
		}
		segments = append(segments, segment)
	}
	return segments
}

// Discover lists and describes every segment of the cluster's topics.
func Discover(tb testing.TB, lister remotereader.SegmentLister, cluster *corpus.Cluster) map[remotereader.UUID]remotereader.Segment {
	tb.Helper()
	found := make(map[remotereader.UUID]remotereader.Segment)
	for _, topic := range cluster.Topics {
		incarnations, err := lister.ListTopic(tb.Context(), topic.Name)
		if err != nil {
			tb.Fatal(err)
		}
		for _, stored := range incarnations {
			for _, index := range stored.Partitions {
				for _, listed := range List(tb, lister, remotereader.Partition{Topic: topic.Name, TopicID: stored.ID, Index: index}, 0) {
					if found[listed.ID], err = lister.Describe(tb.Context(), listed); err != nil {
						tb.Fatal(err)
					}
				}
			}
		}
	}
	return found
}

// Segment makes a segment of orders-7 in leader epoch 3. Each batch has two
// records and about 1 KB. The record at offset n has the timestamp 1000+n.
func Segment(start int64, batches int) (remotereader.Segment, upload.Files) {
	random := rand.New(rand.NewPCG(uint64(start), 0))
	end := start + 2*int64(batches) - 1
	segment := remotereader.Segment{
		Partition:   remotereader.Partition{Topic: "orders", TopicID: remotereader.UUID{0xfb, 0xff}, Index: 7},
		ID:          remotereader.UUID{0xf8, byte(start)},
		StartOffset: start,
		EndOffset:   end,
		Epochs:      []remotereader.EpochStart{{Epoch: 3, Offset: start}},
	}
	files := upload.Files{EpochIndex: upload.EpochIndex(segment.Epochs)}
	for offset := start; offset < end; offset += 2 {
		files.Log = append(files.Log, batchtest.Batch{BaseOffset: offset, LeaderEpoch: 3, Records: []batchtest.Record{
			{Timestamp: 1000 + offset, Value: batchtest.JSONValue(random, 450)},
			{Timestamp: 1001 + offset, Value: batchtest.JSONValue(random, 450)},
		}}.Bytes()...)
	}
	files.OffsetIndex, files.TimeIndex, segment.MaxTimestamp = upload.Index(files.Log, start)
	segment.Size = int64(len(files.Log))
	return segment, files
}

// Put stores a segment, and returns its objects.
func Put(store *memstore.Store, layout upload.Layout, segment remotereader.Segment, files upload.Files) []upload.Object {
	objects := layout.Objects(segment, files)
	for _, object := range objects {
		store.Put(object.Key, object.Data)
	}
	return objects
}

// WantError fails the test unless err is of this kind, of no other, and holds
// each of the texts.
func WantError(tb testing.TB, err, kind error, texts ...string) {
	tb.Helper()
	for _, other := range []error{kind, remotereader.ErrMissing, remotereader.ErrDenied, remotereader.ErrCorrupt, remotereader.ErrUnsupported} {
		if errors.Is(err, other) != errors.Is(kind, other) {
			tb.Fatalf("got error %v, want only the kind %q", err, kind)
		}
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			tb.Errorf("error %q does not mention %q", err, text)
		}
	}
}

// WantFinished fails the test unless listing the bucket gives the segments that
// the metadata topic has as finished. forget removes what a listing cannot know.
func WantFinished(tb testing.TB, lister remotereader.SegmentLister, cluster *corpus.Cluster, forget func(*remotereader.Segment)) {
	tb.Helper()
	found := Discover(tb, lister, cluster)
	for _, want := range Finished(tb, cluster) {
		if forget(&want); !reflect.DeepEqual(found[want.ID], want) {
			tb.Errorf("listed %+v\nmetadata topic says %+v", found[want.ID], want)
		}
		delete(found, want.ID)
	}
	// The objects of a deleted topic outlive its metadata.
	for _, extra := range found {
		if extra.Partition.Topic != "recreated" {
			tb.Errorf("listed %+v, which is not finished", extra)
		}
	}
}
