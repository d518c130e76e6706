package consumer_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

var (
	allSources = []consumer.Source{consumer.FromStorage, consumer.FromBroker, consumer.FromFallback}
	allCodecs  = []kgo.CompressionCodecType{kgo.CodecGzip, kgo.CodecSnappy, kgo.CodecLz4, kgo.CodecZstd}
)

// clientFrom reads all that has been written, from one source.
func (w *world) clientFrom(source consumer.Source, opts ...kgo.Opt) *consumer.Client {
	w.Helper()
	policy := noFallback
	if source != consumer.FromBroker {
		for _, p := range w.topic.Partitions() {
			w.upload(p, embedded.UploadOptions{})
		}
	}
	if source == consumer.FromFallback {
		w.DenyBucket()
		policy = consumer.Fallback(fallback.Auto())
	}
	return w.client(append([]kgo.Opt{polltest.ToEnd, policy}, opts...)...)
}

// repeat appends a batch to every partition, so many times.
func (w *world) repeat(b batchtest.Batch, times int) {
	w.Helper()
	stored := b.Bytes()
	for _, p := range w.topic.Partitions() {
		for range times {
			w.must(p.Append(batchtest.At(stored, p.State().End)))
		}
	}
}

// inflatedBytes counts what batches have been decoded to.
type inflatedBytes struct{ atomic.Int64 }

func (n *inflatedBytes) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	n.Add(int64(m.UncompressedBytes))
}

// wantBounded drains a client whose caller is slow. Neither the budget's own
// count nor the bytes decoded and not yet polled may ever pass limit.
func (w *world) wantBounded(source consumer.Source, records int, limit int64, opts ...kgo.Opt) {
	w.Helper()
	var inflated inflatedBytes
	cl := w.clientFrom(source, append(opts, kgo.WithHooks(&inflated))...)
	next := make(map[int32]int64)
	var peak, polled int64
	for ctx, first := polltest.Context(w), true; ; first = false {
		if synctest.Wait(); first {
			time.Sleep(time.Second)
		}
		peak = max(peak, cl.Stats().Memory, inflated.Load()-polled)
		fetches := cl.PollFetches(ctx)
		if errors.Is(fetches.Err(), consumer.ErrDone) {
			break
		}
		w.must(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if r.Offset != next[r.Partition] {
				w.Fatalf("partition %d gave offset %d, want %d", r.Partition, r.Offset, next[r.Partition])
			}
			next[r.Partition], records, polled = r.Offset+1, records-1, polled+int64(len(r.Value))
		})
	}
	cl.Close()
	if left := cl.Stats().Memory; records != 0 || peak > limit || left != 0 {
		w.Errorf("%d records are missing; up to %d bytes were held, of %d allowed, and %d after Close", records, peak, limit, left)
	}
}

func zeros(codec kgo.CompressionCodecType, size int) batchtest.Batch {
	return batchtest.Batch{Codec: codec, Records: []batchtest.Record{{Value: make([]byte, size)}}}
}

func TestBudgetHoldsWhenTheRatioChanges(t *testing.T) {
	const budget, batch, run = 1 << 20, 128 << 10, 20
	for _, source := range allSources {
		for _, codec := range allCodecs {
			t.Run(fmt.Sprint(source, " codec ", codec), func(t *testing.T) {
				inWorld(t, embedded.Options{Brokers: 2}, 2, func(w *world) {
					noise := zeros(codec, 8<<10)
					for i := range noise.Records[0].Value {
						noise.Records[0].Value[i] = byte(w.random.Uint32())
					}
					for range 2 {
						w.repeat(noise, run)
						w.repeat(zeros(codec, batch), run)
					}
					w.wantBounded(source, 2*4*run, budget+batch, consumer.Memory(budget))
				})
			})
		}
	}
}

func TestBudgetHoldsWithManyPartitionsThatCompressWell(t *testing.T) {
	const budget, partitions = 1 << 20, 100
	for _, source := range allSources {
		t.Run(string(source), func(t *testing.T) {
			inWorld(t, embedded.Options{Brokers: 3}, partitions, func(w *world) {
				const batch = 200 << 10 // more than decoding's share
				w.repeat(zeros(kgo.CodecZstd, batch), 2)
				w.wantBounded(source, 2*partitions, budget+batch, consumer.Memory(budget), consumer.ReuseBuffers())
			})
		})
	}
}

func TestOnlyOneBatchAtATimeOverdrawsTheBudget(t *testing.T) {
	const budget, batch, partitions = 1 << 20, 4 << 20, 8
	inWorld(t, embedded.Options{}, partitions, func(w *world) {
		w.repeat(zeros(kgo.CodecZstd, 100), 1)
		w.repeat(zeros(kgo.CodecZstd, batch), 2)
		w.wantBounded(consumer.FromStorage, 3*partitions, budget+batch, consumer.Memory(budget))
	})
}

// Empty records and headers take far more as structs than as bytes.
func TestBudgetHoldsWithTinyRecordsAndHeaders(t *testing.T) {
	const budget, partitions, records = 1 << 20, 20, 200
	b := batchtest.Batch{Codec: kgo.CodecZstd, Records: make([]batchtest.Record, records)}
	for i := range b.Records {
		b.Records[i].Headers = make([]kgo.RecordHeader, 20)
	}
	for _, source := range allSources[:2] {
		inWorld(t, embedded.Options{}, partitions, func(w *world) {
			w.repeat(b, 3)
			w.wantBounded(source, partitions*3*records, budget, consumer.Memory(budget))
		})
	}
}

type countingDecompressor struct {
	kgo.Decompressor
	bytes atomic.Int64
}

func (d *countingDecompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	out, err := d.Decompressor.Decompress(src, codec)
	d.bytes.Add(int64(len(out)))
	return out, err
}

func TestAbortedBatchesFromABrokerAreNotInflated(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		aborted := zeros(kgo.CodecZstd, 1<<20)
		aborted.ProducerID, aborted.Transactional = 7, true
		w.write(w.p, 0, 1)
		w.repeat(aborted, 20)
		w.end(w.p, 7, false)
		codecs := &countingDecompressor{Decompressor: kgo.DefaultDecompressor()}
		// The read ends among the aborted batches, where no record shows that it has.
		got := polltest.Drain(w, w.client(readCommitted, kgo.WithDecompressor(codecs), consumer.Until(kgo.NewOffset().At(25))))
		if got.Count() != batchRecords || codecs.bytes.Load() != 0 {
			w.Errorf("got %d records, and %d bytes were inflated", got.Count(), codecs.bytes.Load())
		}
	})
}

func TestPauseKeepsBatchesThatAreNotYetDecoded(t *testing.T) {
	inWorld(t, embedded.Options{}, 2, func(w *world) {
		w.repeat(zeros(kgo.CodecZstd, 64<<10), 30)
		want := w.oracle(false)
		cl := w.client(polltest.ToEnd)
		got := polltest.Take(w, cl, 3)
		cl.PauseFetchPartitions(map[string][]int32{worldTopic: {0}})
		got = joined(got, polltest.Take(w, cl, 30-len(got[1])))
		if held := cl.Stats().Memory; len(got[1]) != 30 || held > 256<<10 {
			w.Errorf("the other partition gave %d records, and the paused one holds %d bytes", len(got[1]), held)
		}
		cl.ResumeFetchPartitions(map[string][]int32{worldTopic: {0}})
		polltest.Equal(w, want, joined(got, polltest.Drain(w, cl)))
	})
}
