package consumer_test

import (
	"bytes"
	"errors"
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
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
)

// While the caller is busy, franz-go sees the truncation and fetches on. Its next
// poll has the new branch's records first, and the error after them.
func TestTruncationBehindABusyCaller(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 2}, 1, func(w *world) {
		w.write(w.p, 0, 3)
		cl := w.client(consumer.Until(kgo.NewOffset().At(50)))
		polltest.Take(w, cl, 25)
		w.must(w.p.Elect(embedded.Election{Leader: 1, Unclean: true, TruncateTo: 10}))
		w.write(w.p, 0, 5)
		time.Sleep(8 * time.Second)
		dead, err := polltest.UntilError(w, cl)
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); !ok || loss.ResetTo != 10 || dead.Count() > 5 {
			w.Fatalf("%d records, then %v", dead.Count(), err)
		}
		polltest.Equal(w, between(w.oracle(false), 10, 50), polltest.Drain(w, cl))
	})
}

func TestRetentionBeforeTheFirstRecord(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(3)
		w.failKeys("", memstore.Fault{Delay: time.Second})
		cl := w.client(polltest.ToEnd, kgo.ConsumeStartOffset(kgo.NewOffset().At(5)))
		time.Sleep(time.Second / 2)
		w.must(errors.Join(w.p.SetLogStart(100), w.p.DeleteSegment(w.p.Segments()[0].ID)))
		_, err := polltest.UntilError(w, cl)
		if lost, ok := errors.AsType[*consumer.LostError](err); !ok || lost.From != 5 || lost.Until != 100 {
			w.Errorf("got %v", err)
		}
	})
}

// No record or marker ever shows that these reads have reached their end.
func TestNothingDeliverableBeforeTheEnd(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"a gap before an open transaction": func(w *world) {
			w.must(w.p.Append(batchtest.Batch{BaseOffset: 500, ProducerID: 2, Transactional: true, Records: make([]batchtest.Record, 1)}.Bytes()))
		},
		"more aborted data than one fetch": func(w *world) {
			w.write(w.p, 1, 2500)
			w.write(w.p, 2, 1)
			w.end(w.p, 1, false)
		},
		"tiered aborted data, in fallback": func(w *world) {
			w.write(w.p, 1, 2)
			w.upload(w.p, embedded.UploadOptions{})
			w.write(w.p, 2, 1)
			w.end(w.p, 1, false)
			w.DenyBucket()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{}, 1, func(w *world) {
				w.fill(1)
				prepare(w)
				got := polltest.Drain(w, w.client(polltest.ToEnd, readCommitted))
				w.end(w.p, 2, false)
				polltest.Equal(w, w.oracle(true), got)
			})
		})
	}
}

func TestSkippedOffsetsAreCountedAsPollsPassThem(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fillWithTransactions(3)
		cl := w.client(readCommitted, consumer.Memory(64<<20))
		for range 20 {
			polltest.Take(w, cl, 7)
			s := cl.Stats()
			if sum := s.Storage.Records + s.Skipped.Aborted + s.Skipped.Control; sum != s.Partitions[0].Position {
				w.Fatalf("%d offsets are accounted for: %+v", sum, s)
			}
		}
	})
}

// A listing takes a plain segment's end from its last batch, which no CRC covers.
func TestDamagedLastBatchDoesNotSwallowTheNextSegment(t *testing.T) {
	inWorld(t, embedded.Options{Layout: upload.KafkaLocal{}, Metadata: embedded.MetadataAbsent}, 1, func(w *world) {
		w.write(w.p, 0, 1)
		last := batchtest.Batch{BaseOffset: 10, Records: make([]batchtest.Record, 1)}.Bytes()
		w.must(w.p.Append(last))
		key := w.upload(w.p, embedded.UploadOptions{}).Keys[0]
		w.fill(2)
		want := w.oracle(false)
		good, _ := w.Store().Get(key)
		bad := bytes.Clone(good)
		bad[len(bad)-len(last)+7] ^= 32
		w.Store().Put(key, bad)
		polltest.Equal(w, want, polltest.Drain(w, w.client(polltest.ToEnd)))
	})
}

func TestShortObjectIsNotTheEndOfTheSegment(t *testing.T) {
	inWorld(t, embedded.Options{Layout: upload.KafkaLocal{}}, 1, func(w *world) {
		w.write(w.p, 0, 1)
		first, err := w.p.Upload(0, 9, embedded.UploadOptions{Unfinished: true})
		w.must(err)
		w.fill(2)
		key := w.p.Segments()[1].Keys[0]
		whole, _ := w.Store().Get(key)
		w.Store().Put(key, whole[:first.Size]) // cut at a batch's end
		if _, failure := w.untilStorageError(w.client(noFallback)); failure.Reason != fallback.Corrupt || failure.Offset > 10 {
			w.Errorf("got %v", failure)
		}
	})
}

// Once the log start has moved, the leader gives it as the start of the epoch that it lies
// in. Beside the earlier log start, that would make a dead branch look live up to there.
func TestLogStartPassesAnUncleanElectionWhileTheLineageIsTraced(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(5)
		w.must(w.p.Elect(embedded.Election{Unclean: true, TruncateTo: 20}))
		w.write(w.p, 0, 5)
		w.OnReply(func(_ int32, req kmsg.Request, _ kmsg.Response) {
			if _, tracing := req.(*kmsg.OffsetForLeaderEpochRequest); tracing {
				_ = w.p.SetLogStart(40) // it is within the log
			}
		})
		got := polltest.Drain(w, w.client(polltest.ToEnd, noFallback))
		polltest.Equal(w, between(w.oracle(false), 40, 70), got)
	})
}

// The dead branch aborted a transaction that the live one commits, and the
// election leaves it open for a while, below what is tiered.
func TestDeadBranchDecidesNothing(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 2}, 1, func(w *world) {
		w.write(w.p, 0, 2)
		w.write(w.p, 1, 200)
		w.end(w.p, 1, false)
		w.upload(w.p, embedded.UploadOptions{})
		w.must(w.p.Elect(embedded.Election{Leader: 1, Unclean: true, TruncateTo: 2020}))
		w.must(w.p.SetLocalStart(2020))
		if got := polltest.Drain(w, w.client(polltest.ToEnd, noFallback, readCommitted)); got.Count() != 20 {
			w.Errorf("%d records came, with the last stable offset at 20", got.Count())
		}
		w.write(w.p, 0, 200)
		w.end(w.p, 1, true)
		w.upload(w.p, embedded.UploadOptions{})
		got := polltest.Drain(w, w.client(polltest.ToEnd, noFallback, readCommitted))
		polltest.Equal(w, w.oracle(false), got) // nothing on the live branch aborted
	})
}

// A throttled broker answers with no records and no error.
func TestEmptyRepliesProveNothing(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fillWithTransactions(4)
		want := w.oracle(true)
		var replies atomic.Int64
		w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
			if fetch, ok := resp.(*kmsg.FetchResponse); ok && len(fetch.Topics) > 0 && len(fetch.Topics[0].Partitions[0].RecordBatches) > 0 {
				if p := &fetch.Topics[0].Partitions[0]; replies.Add(1)%3 != 0 {
					p.RecordBatches, p.AbortedTransactions = nil, nil
				}
			}
		})
		polltest.Equal(w, want, polltest.Drain(w, w.client(polltest.ToEnd, noFallback, readCommitted)))
		w.wantNoTieredBytes()
	})
}

func TestCheckpointPassesNoRecordThatWasNotYielded(t *testing.T) {
	inWorld(t, embedded.Options{}, 2, func(w *world) {
		w.fill(3)
		cl := w.client(polltest.ToEnd, consumer.Memory(64<<20), kgo.ConsumeStartOffset(kgo.NewOffset().At(7)))
		time.Sleep(time.Second) // so that one poll has both partitions
		next := map[int32]int64{0: 7, 1: 7}
		check := func() {
			plan, ok := cl.Checkpoint()
			if !ok || plan.Shards[0].Ranges[0].From != next[0] || plan.Shards[0].Ranges[1].From != next[1] {
				w.Fatalf("the checkpoint is %+v, %v, with %v next", plan, ok, next)
			}
		}
		for record, err := range cl.Records(w.Context()) {
			w.must(err)
			next[record.Partition] = record.Offset + 1
			if check(); record.Offset == 20 {
				break
			}
		}
		check()
	})
}

// The broker serves the new branch before any check has heard of the election,
// and the segment after the bad one is now dead.
func TestElectionDuringFallback(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 2}, 1, func(w *world) {
		w.fill(3)
		w.failKeys(w.p.Segments()[0].Keys[0], memstore.Fault{Err: remotereader.ErrArchived})
		cl := w.client(consumer.Until(kgo.NewOffset().At(250)), kgo.FetchMaxPartitionBytes(1), consumer.CheckPeriod(time.Hour))
		got := polltest.Take(w, cl, 5)
		w.must(w.p.Elect(embedded.Election{Leader: 1, Unclean: true, TruncateTo: 50}))
		w.must(w.p.SetLocalStart(50))
		w.fill(3)
		got = joined(got, polltest.Drain(w, cl))
		polltest.Equal(w, between(w.oracle(false), 0, 250), got)
	})
}

// The bad segment ends inside a gap of the new branch, where no record gives the epoch.
func TestElectionDuringFallbackIsNoFalseLoss(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(1)
		w.failKeys("", memstore.Fault{Err: remotereader.ErrArchived})
		w.FailRemoteReads(kerr.ReplicaNotAvailable)
		cl := w.client(consumer.Until(kgo.NewOffset().At(151)), consumer.CheckPeriod(time.Hour))
		time.Sleep(time.Second)
		w.must(w.p.Elect(embedded.Election{Unclean: true}))
		w.write(w.p, 0, 2)
		w.must(w.p.Append(batchtest.Batch{BaseOffset: 150, Records: make([]batchtest.Record, 1)}.Bytes()))
		w.must(w.p.SetLocalStart(0))
		got := polltest.Drain(w, cl)
		polltest.Equal(w, w.oracle(false), got)
	})
}

func TestRecordsNamesThePartitionOfAnError(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(1)
		w.Deny(worldTopic, embedded.DenyRead)
		for _, err := range w.client().Records(polltest.Context(w)) {
			if !errors.Is(err, kerr.TopicAuthorizationFailed) || !strings.HasPrefix(err.Error(), "events-0: ") {
				w.Errorf("got %v", err)
			}
			break
		}
	})
}

// Hand-overs wait for a house tick while other partitions are reading storage.
func TestTailComesWhileAnotherPartitionIsOnStorage(t *testing.T) {
	inWorld(t, embedded.Options{}, 2, func(w *world) {
		w.fill(2)
		want := w.oracle(false)
		delete(want, 1)
		w.failKeys("/1/", memstore.Fault{Delay: time.Hour})
		reader := aiven.New(memstore.Faulty(w.Store(), w.fault), aiven.Options{Prefix: "tiered/", Retry: remotereader.RetryPolicy{StallTimeout: time.Hour}})
		began := time.Now()
		polltest.Equal(w, want, polltest.Take(w, w.clientOver(reader, kgo.ConsumeTopics(worldTopic), noFallback), want.Count()))
		if waited := time.Since(began); waited > time.Second {
			w.Errorf("the tail came after %v of the fake clock", waited)
		}
	})
}
