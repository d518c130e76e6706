package consumer_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

func TestLeaderlessPartitionsDoNotHoldUpTheRest(t *testing.T) {
	inWorld(t, embedded.Options{}, 40, func(w *world) {
		w.fill(20)
		cl := w.client(noFallback)
		time.Sleep(time.Second)
		for _, p := range w.topic.Partitions()[:38] {
			w.must(p.Elect(embedded.Election{Leader: embedded.NoLeader}))
		}
		time.Sleep(45 * time.Second)
		if got := polltest.Take(w, cl, 2*20*segmentOffsets); len(got) != 2 {
			w.Errorf("records came from %d partitions", len(got))
		}
	})
}

func TestLongLineageFromADistantLeader(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		for range 300 {
			w.write(w.p, 0, 1)
			w.must(w.p.Elect(embedded.Election{}))
		}
		w.fill(1)
		want := w.oracle(false)
		w.OnReply(func(int32, kmsg.Request, kmsg.Response) { time.Sleep(70 * time.Millisecond) })
		polltest.Equal(w, want, polltest.Drain(w, w.client(polltest.ToEnd, noFallback)))
	})
}

// Over its quota, a client gets a reply that names no topic.
func TestFetchQuotaCausesNoFallback(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fillWithTransactions(5)
		want := w.oracle(true)
		var replies atomic.Int64
		w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
			if fetch, ok := resp.(*kmsg.FetchResponse); ok && replies.Add(1)%6 != 0 {
				fetch.Topics, fetch.ThrottleMillis = nil, 200
			}
		})
		unlistable := struct {
			remotereader.RemoteStorageReader
		}{w.reader()}
		polltest.Equal(w, want, polltest.Drain(w, w.clientOver(unlistable, kgo.ConsumeTopics(worldTopic), polltest.ToEnd, noFallback, readCommitted)))
		w.wantNoTieredBytes()
	})
}

// No index ever says that the transaction committed, but its marker is near.
func TestNearMarkerSavesReadingEveryIndex(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		old := embedded.UploadOptions{NoTxnIndexEmpty: true}
		w.write(w.p, 1, 1)
		w.upload(w.p, old)
		w.end(w.p, 1, true)
		for range 1000 {
			w.write(w.p, 0, 1)
			w.upload(w.p, old)
		}
		got := polltest.Drain(w, w.client(consumer.Until(kgo.NewOffset().At(batchRecords)), noFallback, readCommitted))
		if reads := w.Store().Reads(); got.Count() != batchRecords || reads > 150 {
			w.Errorf("%d records took %d reads", got.Count(), reads)
		}
	})
}

// Up to Kafka 4.1, a fetch reads from the tier for one partition only.
func TestWaitingInLineAtTheBrokerIsNoError(t *testing.T) {
	inWorld(t, embedded.Options{}, 30, func(w *world) {
		w.fill(2)
		w.DenyBucket()
		w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
			fetch, ok := resp.(*kmsg.FetchResponse)
			if !ok || len(fetch.Topics) != 1 || fetch.Topics[0].TopicID != w.topic.ID() {
				return
			}
			served := false
			for i, p := range fetch.Topics[0].Partitions {
				if served {
					fetch.Topics[0].Partitions[i].RecordBatches = nil
				} else if served = len(p.RecordBatches) > 0; served {
					time.Sleep(time.Second)
				}
			}
		})
		ctx, cancel := context.WithTimeout(w.Context(), time.Hour)
		defer cancel()
		for _, err := range w.client(polltest.ToEnd).Records(ctx) {
			w.must(err)
		}
	})
}

func TestManyBrokersShareTheBudget(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 24}, 24, func(w *world) {
		for _, p := range w.topic.Partitions() {
			w.write(p, 0, 100)
		}
		if got, peak := drainWatchingMemory(w, w.client(polltest.ToEnd)); got.Count() != 24*1000 || peak > 1<<19 {
			w.Errorf("%d records, with up to %d bytes in use", got.Count(), peak)
		}
	})
}

func TestManyPartitionsDoNotAllListAtOnce(t *testing.T) {
	inWorld(t, embedded.Options{Metadata: embedded.MetadataAbsent}, 100, func(w *world) {
		w.fill(1)
		var listings atomic.Int64
		w.setFault(func(_ string, _, n int64) memstore.Fault {
			if n == 0 {
				listings.Add(1)
			}
			return memstore.Fault{Delay: time.Second}
		})
		cl := w.client(polltest.ToEnd, noFallback)
		time.Sleep(time.Second / 2)
		if first, got := listings.Load(), polltest.Drain(w, cl); first != 32 || got.Count() != 100*(segmentOffsets+20) {
			w.Errorf("%d listings began together, and %d records came", first, got.Count())
		}
	})
}
