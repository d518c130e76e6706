package embedded_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/wire/kip1248"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

func TestTierLiveTransactions(t *testing.T) {
	inBubble(t, embedded.Options{Brokers: 3, KIP1248: embedded.KIP1248On}, func(r *rig) {
		ctx := r.t.Context()
		p := r.live("t", "plain") // 0
		a, b := r.newClient(kgo.TransactionalID("a")), r.newClient(kgo.TransactionalID("b"))
		r.check(a.BeginTransaction())
		r.check(b.BeginTransaction())
		r.produce(a, "t", "aborted")   // 1
		r.produce(b, "t", "committed") // 2
		r.check(a.EndTransaction(ctx, kgo.TryAbort))

		r.check(r.Tier("t", embedded.TierOptions{SegmentBytes: 1}))
		s := p.State()
		equal(r, "local start, tiered end, last stable, end", []int64{s.LocalStart, s.TieredEnd, s.LastStable, s.End}, []int{2, 2, 2, 4})
		equal(r, "aborts whose marker is local", abortedFirsts(r.fetch(p, 1, committed, tagged)), []int{1})

		r.check(b.EndTransaction(ctx, kgo.TryCommit)) // 4
		r.produce(r.client, "t", "tail")              // 5
		r.check(r.Tier("t", embedded.TierOptions{SegmentBytes: 1, Until: 5, KeepLocal: 1}))
		equal(r, "earliest, earliest local, latest tiered", []int64{r.list(p, -2, 0).Offset, r.list(p, -4, 0).Offset, r.list(p, -5, 0).Offset}, []int{0, 4, 4})
		equal(r, "lookups of -5", r.Stats().LatestTieredLookups, 1)

		// The bucket holds what the broker serves, as the metadata topic says.
		var sizes []int64
		for i, m := range r.published(p) {
			record, err := segmeta.Decode(m.Value)
			r.check(err)
			equal(r, "state", record.State, i%2)
			if record.Kind != segmeta.KindSegment {
				continue
			}
			s := record.Segment
			reader, err := r.Reader().Open(ctx, s)
			r.check(err)
			log := make([]byte, s.Size)
			r.check(reader.ReadLog(ctx, log, 0))
			if served := r.fetch(p, s.StartOffset).RecordBatches; !bytes.HasPrefix(served, log) || s.StartOffset < 4 && len(served) != len(log) {
				r.t.Errorf("segment at %d holds %x, the broker served %x", s.StartOffset, log, served)
			}
			raw, err := reader.ReadIndex(ctx, remotereader.TransactionIndex)
			r.check(err)
			txns, err := recordbatch.ParseTxnIndex(raw)
			r.check(err)
			equal(r, "TxnIndexEmpty", s.TxnIndexEmpty, s.StartOffset != 3)
			if s.StartOffset == 3 {
				equal(r, "first, marker, last stable", []int64{txns[0].FirstOffset, txns[0].LastOffset, txns[0].LastStableOffset}, []int{1, 3, 2})
			}
			sizes = append(sizes, s.Size)
		}
		equal(r, "segments", len(sizes), 5)

		r.ResetStats()
		consumer := r.newClient(kgo.ConsumeTopics("t"), kgo.ConsumerGroup("g"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		equal(r, "records", values(r.poll(consumer, 3)), []string{"plain", "committed", "tail"})
		remote, local := r.TieredBytesServed()
		equal(r, "remote and local bytes", []int64{remote, local}, []int64{sizes[0] + sizes[1] + sizes[2] + sizes[3], sizes[4]})
	})
}

func TestLiveLeaderChanges(t *testing.T) {
	inBubble(t, embedded.Options{Brokers: 2}, func(r *rig) {
		p := r.live("t", "a", "b")
		r.check(p.Elect(embedded.Election{Leader: 1}))
		equal(r, "epoch 0, before any write in epoch 1", r.endOfEpoch(p, 0, 1), []int{0, 2, 0})
		r.produce(r.client, "t", "c")
		r.check(p.Elect(embedded.Election{Leader: 0}))
		r.check(p.Tier(embedded.TierOptions{}))
		equal(r, "epochs", p.Segments()[0].Epochs, []remotereader.EpochStart{{Epoch: 0, Offset: 0}, {Epoch: 1, Offset: 2}})
		equal(r, "epoch 1", r.endOfEpoch(p, 1, 2), []int{1, 3, 0})
		equal(r, "a stale leader epoch", r.endOfEpoch(p, 1, 1)[2], kerr.FencedLeaderEpoch.Code)
	})
}

func TestRecreatedTopicStartsUntiered(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		r.check(r.live("t", "old").Tier(embedded.TierOptions{}))
		r.check(r.Kafka().DeleteTopic("t"))
		p := r.live("t")
		equal(r, "earliest local", r.list(p, -4, 0).Offset, 0)
		equal(r, "segments", len(p.Segments()), 0)
	})
}

func TestSidecar(t *testing.T) {
	inBubble(t, embedded.Options{Metadata: embedded.Sidecar, KIP1248: embedded.KIP1248On}, func(r *rig) {
		for _, p := range []*embedded.Partition{r.live("live", "a", "b", "c"), r.script("scripted", 3)} {
			r.check(p.Tier(embedded.TierOptions{SegmentBytes: 1, KeepLocal: 1}))
			kept := p.Segments()[2].StartOffset
			equal(r, "earliest", r.list(p, -2, 0).Offset, kept)
			equal(r, "fetch below it", r.fetch(p, 0).ErrorCode, kerr.OffsetOutOfRange.Code)
			_, located, _ := kip1248.ParseLocation(r.fetch(p, kept, tagged))
			equal(r, "a location", located, false)
			listed := 0
			for _, err := range r.Reader().ListSegments(r.t.Context(), p.ID(), 0) {
				r.check(err)
				listed++
			}
			equal(r, "listed segments", listed, 3)
		}
		equal(r, "metadata topic exists", r.Topic(segmeta.Topic) != nil, false)
	})
}

func TestLongPoll(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		live, scripted := r.live("live"), r.script("scripted", 0)
		produce := func() { r.produce(r.client, "live", "x") }
		script := func() { r.check(scripted.Append(data(scripted.State().End, 1, 0))) }
		for name, c := range map[string]struct {
			partitions []*embedded.Partition
			write      func()
			want       time.Duration
		}{
			"live":              {[]*embedded.Partition{live}, produce, time.Second},
			"scripted":          {[]*embedded.Partition{scripted}, script, time.Second},
			"mixed, live":       {[]*embedded.Partition{scripted, live}, produce, time.Second},
			"mixed, scripted":   {[]*embedded.Partition{scripted, live}, script, time.Second},
			"another's records": {[]*embedded.Partition{scripted}, produce, 5 * time.Second},
		} {
			began, written := time.Now(), make(chan struct{})
			time.AfterFunc(time.Second, func() { c.write(); close(written) })
			r.fetchFrom(0, live, 0, func(req *kmsg.FetchRequest) {
				req.MaxWaitMillis, req.MinBytes, req.Topics = 5000, 1, nil
				for _, p := range c.partitions {
					req.Topics = append(req.Topics, fetchTopic(p, p.State().End))
				}
			})
			equal(r, name, time.Since(began), c.want)
			<-written
		}
	})
}

func TestByteLimitKeepsEveryPartitionsWatermarks(t *testing.T) {
	inBubble(t, embedded.Options{}, func(r *rig) {
		a, b, c := r.live("a", "1", "2"), r.live("b", "1", "2"), r.script("c", 2)
		resp := r.fetchFrom(0, a, 0, func(req *kmsg.FetchRequest) {
			req.MaxBytes, req.Topics = 1, append(req.Topics, fetchTopic(b, 0), fetchTopic(c, 0))
		})
		var marks, batches []int64
		for _, topic := range resp.Topics {
			decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &topic.Partitions[0], kgo.DefaultDecompressor(), nil)
			marks, batches = append(marks, decoded.HighWatermark), append(batches, int64(len(decoded.Records)))
		}
		equal(r, "watermarks", marks, []int{2, 2, 20})
		equal(r, "records", batches, []int{1, 0, 0})
	})
}
