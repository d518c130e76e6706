package consumer_test

import (
	"bytes"
	"crypto/rsa"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
)

func TestIndexesAreOnlyHints(t *testing.T) {
	// shift adds to one big-endian int32 in each entry of an index.
	shift := func(index []byte, entry, at int, by int32) {
		for i := at; i < len(index); i += entry {
			binary.BigEndian.PutUint32(index[i:], binary.BigEndian.Uint32(index[i:])+uint32(by))
		}
	}
	for name, edit := range map[string]func(*upload.Files){
		"empty":               func(f *upload.Files) { f.OffsetIndex, f.TimeIndex = nil, nil },
		"cut":                 func(f *upload.Files) { f.OffsetIndex, f.TimeIndex = f.OffsetIndex[:13], f.TimeIndex[:13] },
		"noise":               func(f *upload.Files) { f.OffsetIndex, f.TimeIndex = f.Log[100:196], f.Log[100:196] },
		"positions in batch":  func(f *upload.Files) { shift(f.OffsetIndex, 8, 4, 30) },
		"positions past end":  func(f *upload.Files) { shift(f.OffsetIndex, 8, 4, 1<<20) },
		"offsets too low":     func(f *upload.Files) { shift(f.OffsetIndex, 8, 0, -40) },
		"times too early":     func(f *upload.Files) { shift(f.TimeIndex, 12, 4, -1000) },
		"time offsets beyond": func(f *upload.Files) { shift(f.TimeIndex, 12, 8, 100) },
		"zero padded": func(f *upload.Files) {
			f.OffsetIndex, f.TimeIndex = append(f.OffsetIndex, make([]byte, 800)...), append(f.TimeIndex, make([]byte, 1200)...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{}, 1, func(w *world) {
				w.write(w.p, 0, 60)
				w.upload(w.p, embedded.UploadOptions{Edit: edit})
				want := w.oracle(false)
				for from := int64(5); from < 600; from += 73 {
					for _, start := range []kgo.Offset{kgo.NewOffset().At(from), kgo.NewOffset().AfterMilli(timeOf(from))} {
						cl := w.client(polltest.ToEnd, noFallback, kgo.ConsumeStartOffset(start))
						polltest.Equal(w, between(want, from, 600), polltest.Drain(w, cl))
						cl.Close()
					}
				}
				w.wantNoTieredBytes()
			})
		})
	}
}

// Each bit of a header, in a data batch and in a marker, is flipped for good.
// Whatever is delivered before the error must be right.
func TestNoFlippedHeaderBitGoesUnnoticed(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	inWorld(t, embedded.Options{Layout: upload.KafkaLocal{}}, 1, func(w *world) {
		w.write(w.p, 0, 1)
		w.write(w.p, 5, 2)
		w.end(w.p, 5, false)
		w.write(w.p, 5, 1)
		w.end(w.p, 5, true)
		w.write(w.p, 0, 1)
		key := w.upload(w.p, embedded.UploadOptions{}).Keys[0]
		want := w.oracle(true)
		good, _ := w.Store().Get(key)
		var starts []int
		for pos := 0; pos < len(good); pos += 12 + int(binary.BigEndian.Uint32(good[pos+8:])) {
			starts = append(starts, pos)
		}
		for _, batch := range []int{0, 3, 6} {
			for bit := range 27 * 8 {
				bad := bytes.Clone(good)
				bad[starts[batch]+bit/8] ^= 1 << (bit % 8)
				w.Store().Put(key, bad)
				cl := w.client(polltest.ToEnd, noFallback, readCommitted, kgo.ConsumeStartOffset(kgo.NewOffset().At(3)))
				got, failure := w.untilStorageError(cl)
				cl.Close()
				if err := polltest.Diff(between(want, 3, failure.Offset), got); err != nil {
					w.Fatalf("bit %d of batch %d: %v", bit, batch, err)
				}
			}
		}
	})
}

// The transactions outlast what a gate may hold, so their fate must be proved.
func TestLongTransactions(t *testing.T) {
	for name, tc := range map[string]struct {
		upload embedded.UploadOptions
		fault  error
		scans  bool
	}{
		"indexes say":       {},
		"indexes not there": {upload: embedded.UploadOptions{NoTxnIndexEmpty: true}, scans: true},
		"indexes forbidden": {fault: remotereader.ErrDenied, scans: true},
		"indexes vanished":  {fault: remotereader.ErrMissing, scans: true},
		"indexes are noise": {upload: embedded.UploadOptions{Edit: func(f *upload.Files) { f.TxnIndex = f.Log[:68] }}, scans: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{Layout: upload.KafkaLocal{}}, 1, func(w *world) {
				var stored int64
				for _, firstCommits := range []bool{false, true, false} {
					if stored > 0 {
						w.end(w.p, 1, firstCommits)
						w.end(w.p, 2, !firstCommits)
					}
					for range 10 {
						w.write(w.p, 1, 20)
						w.write(w.p, 2, 20)
						stored += w.upload(w.p, tc.upload).Size
					}
				}
				w.write(w.p, 0, 1)
				w.end(w.p, 1, false) // these two are on the broker only
				w.end(w.p, 2, true)
				want := w.oracle(true)
				w.failKeys(".txnindex", memstore.Fault{Err: tc.fault})

				cl := w.client(polltest.ToEnd, noFallback, readCommitted)
				polltest.Equal(w, want, polltest.Drain(w, cl))
				w.wantNoTieredBytes()
				if ratio := float64(cl.Stats().Downloaded) / float64(stored); tc.scans != (ratio > 1.02) || ratio > 2.6 {
					w.Errorf("downloaded %.2f times what is stored", ratio)
				}
			})
		})
	}
}

// The last stable offset is the end of the tier, so a boundary fetch is empty.
func TestMarkerBehindAnOpenTransaction(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.write(w.p, 1, 2)
		w.write(w.p, 2, 2)
		w.upload(w.p, embedded.UploadOptions{})
		w.write(w.p, 3, 1)
		w.end(w.p, 1, false)
		w.end(w.p, 2, true)
		got := polltest.Drain(w, w.client(polltest.ToEnd, noFallback, readCommitted))
		w.end(w.p, 3, false)
		polltest.Equal(w, w.oracle(true), got)
	})
}

// franz-go passes over the aborted data in silence, and the marker is out of reach.
func TestEndAfterAbortedData(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(1)
		w.write(w.p, 1, 2)
		w.write(w.p, 2, 1)
		w.end(w.p, 1, false)
		got := polltest.Drain(w, w.client(polltest.ToEnd, readCommitted))
		w.end(w.p, 2, false)
		polltest.Equal(w, w.oracle(true), got)
	})
}

func TestIncompleteSegments(t *testing.T) {
	for name, mode := range map[string]embedded.MetadataMode{"metadata": embedded.MetadataPlain, "listing": embedded.MetadataAbsent} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{Metadata: mode}, 1, func(w *world) {
				w.write(w.p, 0, 30)
				for i, first := range []int64{0, 100, 200} {
					abandoned, err := w.p.Upload(first+50, first+99, embedded.UploadOptions{Unfinished: true})
					w.must(err)
					w.Store().Delete(abandoned.Keys[i])
				}
				w.upload(w.p, embedded.UploadOptions{})
				w.write(w.p, 0, 10)
				if mode == embedded.MetadataPlain {
					_, err := w.p.Upload(300, 399, embedded.UploadOptions{Unfinished: true, Edit: func(f *upload.Files) { clear(f.Log) }})
					w.must(err)
				}
				want := w.oracle(false)
				for _, from := range []int64{0, 70, 170, 270} {
					cl := w.client(polltest.ToEnd, noFallback, kgo.ConsumeStartOffset(kgo.NewOffset().At(from)))
					polltest.Equal(w, between(want, from, 400), polltest.Drain(w, cl))
				}
			})
		})
	}
}

func TestHoleInTheTierIsNeverSkipped(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(3)
		want := w.oracle(false)
		w.must(w.p.DeleteSegment(w.p.Segments()[1].ID))
		got, failure := w.untilStorageError(w.client(polltest.ToEnd))
		polltest.Equal(w, between(want, 0, segmentOffsets), got)
		if failure.Reason != fallback.Unlocated || !errors.Is(failure.BrokerErr, kerr.OffsetOutOfRange) {
			w.Errorf("got %v", failure)
		}
	})
}

func TestFalseOutOfRangeAtHandOver(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(2)
		want := w.oracle(false)
		var lies atomic.Int32
		w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
			if fetch, ok := resp.(*kmsg.FetchResponse); ok && len(fetch.Topics) == 1 && fetch.Topics[0].TopicID == w.topic.ID() {
				if p := &fetch.Topics[0].Partitions[0]; len(p.RecordBatches) > 0 && lies.Add(1) <= 2 {
					p.ErrorCode, p.RecordBatches = kerr.OffsetOutOfRange.Code, nil
				}
			}
		})
		cl := w.client(polltest.ToEnd, kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
		polltest.Equal(w, want, polltest.Drain(w, cl))
		if lies.Load() < 3 {
			w.Errorf("only %d fetches were answered", lies.Load())
		}
	})
}

func TestUncleanElectionWhileReading(t *testing.T) {
	for _, polled := range []int{100, 700} {
		t.Run(fmt.Sprint("polled=", polled), func(t *testing.T) {
			inWorld(t, embedded.Options{Brokers: 2}, 1, func(w *world) {
				w.fill(50)
				cl := w.client(noFallback)
				polltest.Take(w, cl, polled)
				w.must(w.p.Elect(embedded.Election{Leader: 1, Unclean: true, TruncateTo: 450}))
				w.must(w.p.SetLocalStart(450))
				w.fill(5)
				time.Sleep(11 * time.Second)
				if polled > 450 {
					more, err := polltest.UntilError(w, cl)
					if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); !ok || more.Count() > 0 || loss.ConsumedTo != 700 || loss.ResetTo != 450 {
						w.Fatalf("%d records, then %v", more.Count(), err)
					}
				}
				w.wantNoTieredBytes()
				want := between(w.oracle(false), int64(min(polled, 450)), 1<<62)
				polltest.Equal(w, want, polltest.Take(w, cl, want.Count()))
			})
		})
	}
}

func TestSegmentsThatWeCannotOpen(t *testing.T) {
	c := corpus.Load(t, corpus.Aiven)
	k1, err := aiven.ParseKey(c.KeyPEMs["k1"])
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		edit  func(manifest []byte) []byte
		keys  aiven.Options
		cause string
	}{
		"Iceberg":     {edit: func([]byte) []byte { return nil }, cause: "Iceberg"},
		"new version": {edit: func(m []byte) []byte { return bytes.Replace(m, []byte(`"version":"1"`), []byte(`"version":"2"`), 1) }, cause: "version"},
		"no key":      {cause: "k1"},
		"wrong key":   {keys: aiven.Options{Keys: map[string]*rsa.PrivateKey{"k1": k1, "k2": k1}}, cause: "k2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := recorded.Start(t, c, embedded.Options{})
			store := memstore.New()
			for key, data := range c.Objects {
				if tc.edit != nil && strings.HasSuffix(key, ".rsm-manifest") {
					data = tc.edit(data)
				}
				if data != nil {
					store.Put(key, data)
				}
			}
			tc.keys.Prefix = c.Prefix
			opts := append(cluster.ClientOpts(), kgo.ConsumeTopics("transforms"), polltest.ToEnd)
			_, err := polltest.UntilError(t, polltest.NewClient(t, aiven.New(store, tc.keys), opts, noFallback))
			if _, ok := errors.AsType[*consumer.StorageError](err); !ok || !strings.Contains(err.Error(), tc.cause) {
				t.Errorf("with fallback off: %v", err)
			}
			got := polltest.Drain(t, polltest.NewClient(t, aiven.New(store, tc.keys), opts))
			if err := c.Check("transforms", 0, false, 0, 1<<62, got[0]); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestEveryMagicAndCodec(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		for _, magic := range []int8{0, 1, 2} {
			for codec := kgo.CodecNone; codec <= kgo.CodecZstd && (magic == 2 || codec < kgo.CodecLz4); codec++ {
				b := batchtest.Batch{BaseOffset: w.p.State().End, Codec: codec}
				for range batchRecords {
					b.Records = append(b.Records, batchtest.Record{Timestamp: timeOf(0), Value: batchtest.JSONValue(w.random, 2000)})
				}
				if magic == 2 {
					w.must(w.p.Append(b.Bytes()))
				} else {
					w.must(w.p.Append(b.Legacy(magic)))
				}
			}
		}
		w.upload(w.p, embedded.UploadOptions{})
		want := w.oracle(false)
		for from := int64(0); from < 110; from += 7 {
			until := from + 13
			cl := w.clientOver(w.reader(), noFallback, consumer.ConsumeRanges(consumer.Range{Topic: worldTopic, From: from, Until: new(min(until, 110))}))
			polltest.Equal(w, between(want, from, until), polltest.Drain(w, cl))
		}
	})
}

// reversed is a codec that Kafka does not define.
type reversed struct{}

func (reversed) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec != 6 {
		return kgo.DefaultDecompressor().Decompress(src, codec)
	}
	out := bytes.Clone(src)
	slices.Reverse(out)
	return out, nil
}

func TestUsersDecompressor(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		batch := batchtest.Batch{Records: []batchtest.Record{{Value: []byte("one")}, {Value: []byte("two")}}}.Bytes()
		batch[22] |= 6
		slices.Reverse(batch[61:])
		w.must(w.p.Append(batchtest.Seal(batch)))
		w.upload(w.p, embedded.UploadOptions{})

		if _, failure := w.untilStorageError(w.client(noFallback)); failure.Reason != fallback.Unsupported {
			w.Errorf("with no decompressor: %v", failure)
		}
		got := polltest.Drain(w, w.client(polltest.ToEnd, noFallback, kgo.WithDecompressor(reversed{})))
		w.wantNoTieredBytes()
		polltest.Equal(w, polltest.Oracle(w, append(w.ClientOpts(), kgo.WithDecompressor(reversed{})), worldTopic, false), got)
	})
}
