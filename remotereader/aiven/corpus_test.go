package aiven

import (
	"bytes"
	"crypto/rsa"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

func corpusKeys(tb testing.TB) map[string]*rsa.PrivateKey {
	keys := make(map[string]*rsa.PrivateKey)
	for id, pem := range corpus.Load(tb, corpus.Aiven).KeyPEMs {
		keys[id] = must(ParseKey(pem))
	}
	return keys
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readLog(t *testing.T, reader *Reader, segment remotereader.Segment) (remotereader.SegmentReader, []byte) {
	t.Helper()
	s, err := reader.Open(t.Context(), segment)
	if err != nil {
		t.Fatal(err)
	}
	log := make([]byte, segment.Size)
	if err := s.ReadLog(t.Context(), log, 0); err != nil {
		t.Fatal(err)
	}
	return s, log
}

func TestListingAgreesWithMetadataTopic(t *testing.T) {
	cluster := corpus.Load(t, corpus.Aiven)
	reader := New(layouttest.Bucket(cluster), Options{Prefix: cluster.Prefix})
	layouttest.WantFinished(t, reader, cluster, func(s *remotereader.Segment) {
		// Only the manifest has the transforms, and only the metadata topic the custom metadata.
		m, _, err := reader.loadManifest(t.Context(), *s)
		if err != nil {
			t.Fatal(err)
		}
		s.Transforms, s.CustomMetadata = remotereader.Transforms{Zstd: m.Compression, KeyID: m.Encryption.keyID()}, nil
	})
}

func TestTransformsGiveWhatJavaRead(t *testing.T) {
	cluster := corpus.Load(t, corpus.Aiven)
	reader := New(layouttest.Bucket(cluster), Options{Prefix: cluster.Prefix, Keys: corpusKeys(t)})
	forms := make(map[[2]bool]bool)
	for _, segment := range layouttest.Finished(t, cluster) {
		if segment.Partition.Topic != "transforms" {
			continue
		}
		s, log := readLog(t, reader, segment)
		forms[[2]bool{s.(*segmentReader).compressed, s.(*segmentReader).key != nil}] = true
		fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: "transforms", Offset: segment.StartOffset},
			&kmsg.FetchResponseTopicPartition{RecordBatches: log}, kgo.DefaultDecompressor(), nil)
		if err := cluster.Check("transforms", 0, false, segment.StartOffset, segment.EndOffset+1, fetched.Records); err != nil {
			t.Errorf("%s: %v", s.Name(), err)
		}
	}
	if len(forms) != 4 {
		t.Errorf("saw only these pairs of compression and encryption: %v", forms)
	}
}

func TestCorpusRangesAndIndexes(t *testing.T) {
	cluster := corpus.Load(t, corpus.Aiven)
	store := layouttest.Bucket(cluster)
	reader := New(store, Options{Prefix: cluster.Prefix, Keys: corpusKeys(t), Retry: remotereader.RetryPolicy{DisableRacing: true}})
	random := rand.New(rand.NewPCG(1, 1))
	for _, segment := range layouttest.Finished(t, cluster) {
		s, log := readLog(t, reader, segment)
		for range 10 {
			pos := random.IntN(len(log))
			p := make([]byte, 1+random.IntN(len(log)-pos))
			before := store.Reads()
			if err := s.ReadLog(t.Context(), p, int64(pos)); err != nil || !bytes.Equal(p, log[pos:pos+len(p)]) {
				t.Fatalf("%s: %d bytes at %d are wrong: %v", s.Name(), len(p), pos, err)
			}
			if n := store.Reads() - before; n != 1 {
				t.Fatalf("%s: one read made %d requests", s.Name(), n)
			}
		}

		read := func(index remotereader.Index) []byte { return must(s.ReadIndex(t.Context(), index)) }
		if segment.Partition.Topic == "transforms" {
			offsets, times, _ := upload.Index(log, segment.StartOffset)
			if !bytes.Equal(read(remotereader.OffsetIndex), offsets) || !bytes.Equal(read(remotereader.TimeIndex), times) {
				t.Errorf("%s: the indexes are not this log's", s.Name())
			}
		}
		if aborts := must(recordbatch.ParseTxnIndex(read(remotereader.TransactionIndex))); (len(aborts) == 0) != segment.TxnIndexEmpty {
			t.Errorf("%s: %d aborts, but TxnIndexEmpty is %t", s.Name(), len(aborts), segment.TxnIndexEmpty)
		}
		epochs := must(recordbatch.ParseEpochIndex(read(remotereader.LeaderEpochIndex)))
		if got, want := epochs[len(epochs)-1].Epoch, segment.Epochs[len(segment.Epochs)-1].Epoch; got != want {
			t.Errorf("%s: the epoch index ends with %d, want %d", s.Name(), got, want)
		}
	}
}

// lastTransformed returns a segment that is compressed, is encrypted with k2
// and has custom metadata.
func lastTransformed(t *testing.T, cluster *corpus.Cluster) (last remotereader.Segment) {
	for _, segment := range layouttest.Finished(t, cluster) {
		if segment.Partition.Topic == "transforms" {
			last = segment
		}
	}
	return last
}

func TestRecordedAndConfiguredPrefix(t *testing.T) {
	cluster := corpus.Load(t, corpus.Aiven)
	segment, keys := lastTransformed(t, cluster), corpusKeys(t)
	_, want := readLog(t, New(layouttest.Bucket(cluster), Options{Prefix: cluster.Prefix, Keys: keys}), segment)

	for name, moved := range map[string]func(key string) bool{
		"objects left under the recorded prefix": func(string) bool { return false },
		"bucket copied to the configured prefix": func(string) bool { return true },
		"only the manifest moved":                func(key string) bool { return strings.HasSuffix(key, ".rsm-manifest") },
	} {
		t.Run(name, func(t *testing.T) {
			store := layouttest.Bucket(cluster)
			for key, data := range cluster.Objects {
				if moved(key) {
					store.Delete(key)
					store.Put("new/"+strings.TrimPrefix(key, cluster.Prefix), data)
				}
			}
			s, got := readLog(t, New(store, Options{Prefix: "new/", Keys: keys}), segment)
			if _, exists := store.Get(s.Name()); !exists || !bytes.Equal(got, want) {
				t.Errorf("%s is not the log", s.Name())
			}
			before := store.Reads()
			must(s.ReadIndex(t.Context(), remotereader.TimeIndex))
			if n := store.Reads() - before; n != 1 {
				t.Errorf("a later read made %d requests", n)
			}
		})
	}
}

func TestMissingOrWrongKey(t *testing.T) {
	cluster := corpus.Load(t, corpus.Aiven)
	k1 := corpusKeys(t)["k1"]
	for text, keys := range map[string]map[string]*rsa.PrivateKey{
		`RSA key "k2", and the keys given are []`:     nil,
		`RSA key "k2", and the keys given are ["k1"]`: {"k1": k1},
		`given as "k2" is not the one`:                {"k2": k1},
	} {
		_, err := New(layouttest.Bucket(cluster), Options{Prefix: cluster.Prefix, Keys: keys}).Open(t.Context(), lastTransformed(t, cluster))
		layouttest.WantError(t, err, remotereader.ErrUnsupported, text, ".rsm-manifest")
	}
}
