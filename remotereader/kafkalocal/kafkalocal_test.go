package kafkalocal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/layout/objectname"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
)

func TestListTopic(t *testing.T) {
	dir := t.TempDir()
	a, b, deleted := remotereader.UUID{0xfb, 0xff}, remotereader.UUID{1}, remotereader.UUID{2}
	for _, partition := range []remotereader.Partition{
		{Topic: "orders", TopicID: a, Index: 10}, {Topic: "orders", TopicID: a, Index: 7}, {Topic: "orders", TopicID: b, Index: 7},
		{Topic: "orders-7", TopicID: b, Index: 1}, {Topic: "orders-eu", TopicID: a, Index: 2}, {Topic: "orders", TopicID: deleted},
	} {
		err := os.MkdirAll(filepath.Join(dir, objectname.KafkaLocalFolder("tier", partition)), 0o700)
		for _, object := range (upload.KafkaLocal{Prefix: "tier"}).Objects(remotereader.Segment{Partition: partition}, upload.Files{}) {
			if err == nil && partition.TopicID != deleted {
				err = os.WriteFile(filepath.Join(dir, object.Key), nil, 0o600)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for topic, want := range map[string][]remotereader.StoredTopic{
		"orders":   {{ID: a, Partitions: []int32{7, 10}}, {ID: b, Partitions: []int32{7}}},
		"orders-7": {{ID: b, Partitions: []int32{1}}},
		"order":    nil,
	} {
		if got, err := New(file.New(dir), Options{Prefix: "tier/"}).ListTopic(t.Context(), topic); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v, want %v", topic, got, err, want)
		}
	}
}

func TestPartialSegmentIsMissing(t *testing.T) {
	segment, files := layouttest.Segment(100, 10)
	store := memstore.New()
	reader := New(store, Options{})
	for _, object := range layouttest.Put(store, upload.KafkaLocal{}, segment, files) {
		listed := layouttest.List(t, reader, segment.Partition, 100)[0]
		store.Delete(object.Key)
		if got := layouttest.List(t, reader, segment.Partition, 0); len(got) > 0 {
			t.Errorf("listed a segment without %s", object.Key)
		}
		_, err := reader.Describe(t.Context(), listed)
		layouttest.WantError(t, err, remotereader.ErrMissing, object.Key)
		store.Put(object.Key, object.Data)
	}
}

func snapshot(lastOffsets ...int64) []byte {
	body := binary.BigEndian.AppendUint32(nil, uint32(len(lastOffsets)))
	for _, offset := range lastOffsets {
		body = binary.BigEndian.AppendUint64(append(body, make([]byte, 14)...), uint64(offset))
		body = append(body, make([]byte, 24)...)
	}
	return seal(body)
}

func seal(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))), body...)
}

func TestDescribe(t *testing.T) {
	type files = upload.Files
	type segment = remotereader.Segment
	for name, change := range map[string]func(*files, *segment){
		"end compacted away": func(f *files, want *segment) { f.Snapshot, want.EndOffset = snapshot(50, 130, 125), 130 },
		"idle producers":     func(f *files, _ *segment) { f.Snapshot = snapshot(50, -1) },
		"growing snapshot":   func(f *files, _ *segment) { f.Snapshot = snapshot(130, 131)[:56] },
		"damaged snapshot":   func(f *files, _ *segment) { f.Snapshot = bytes.Replace(snapshot(130), []byte{130}, []byte{131}, 1) },
		"log cut between batches": func(f *files, want *segment) {
			shorter, cut := layouttest.Segment(100, 9)
			f.Log, f.Snapshot, *want = cut.Log, snapshot(119), shorter
		},
		"all compacted away": func(f *files, want *segment) {
			*f = files{EpochIndex: f.EpochIndex, Snapshot: snapshot(119)}
			want.Size, want.MaxTimestamp = 0, -1
		},
		"epochs outside the segment": func(f *files, want *segment) {
			f.EpochIndex = []byte("0\n4\n1 0\n2 60\n3 110\n4 120\n")
			want.Epochs = []remotereader.EpochStart{{Epoch: 2, Offset: 100}, {Epoch: 3, Offset: 110}}
		},
		"damaged epoch index":     func(f *files, _ *segment) { f.EpochIndex = []byte("0\n2\n9") },
		"empty transaction index": func(f *files, want *segment) { f.TxnIndex, want.TxnIndexEmpty = []byte{}, true },
	} {
		want, files := layouttest.Segment(100, 10)
		change(&files, &want)
		store := memstore.New()
		layouttest.Put(store, upload.KafkaLocal{}, want, files)
		reader := New(store, Options{})
		if got, err := reader.Describe(t.Context(), layouttest.List(t, reader, want.Partition, 0)[0]); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v\nwant %+v", name, got, err, want)
		}
	}
}

func FuzzSnapshot(f *testing.F) {
	for key, data := range corpus.Load(f, corpus.KafkaLocal).Objects {
		if strings.Contains(key, "/overlap-") && strings.HasSuffix(key, ".snapshot") {
			f.Add(data[snapshotCRCEnd:])
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, data := range [][]byte{body, seal(body)} {
			if got := lastProducedOffset(data); got != -1 && !bytes.Contains(data, binary.BigEndian.AppendUint64(nil, uint64(got))) {
				t.Fatalf("offset %d is not in the input", got)
			}
		}
	})
}
