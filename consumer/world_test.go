package consumer_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

const (
	worldTopic = "events"

	// A world's batches have batchRecords records, and its segments segmentBatches batches.
	batchRecords   = 10
	segmentBatches = 10
	segmentOffsets = batchRecords * segmentBatches
)

// A world is an embedded cluster with one scripted topic, on a fake clock.
type world struct {
	*testing.T
	*embedded.Cluster
	topic  *embedded.Topic
	p      *embedded.Partition // the first
	random *rand.Rand

	mu       sync.Mutex
	fault    func(key string, pos, n int64) memstore.Fault
	switches []consumer.Switch
}

func inWorld(t *testing.T, opts embedded.Options, partitions int32, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		opts.InMemory = true
		cluster, err := embedded.Start(opts)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(cluster.Close)
		w := &world{T: t, Cluster: cluster, random: rand.New(rand.NewPCG(7, 8))}
		w.topic, err = cluster.ScriptTopic(worldTopic, embedded.TopicOptions{Partitions: partitions})
		w.must(err)
		w.p = w.topic.Partition(0)
		test(w)
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// write appends batches from a producer, which is transactional unless it is 0.
func (w *world) write(p *embedded.Partition, producer int64, batches int) {
	w.Helper()
	for range batches {
		b := batchtest.Batch{BaseOffset: p.State().End, ProducerID: producer, Transactional: producer != 0}
		for i := range int64(batchRecords) {
			b.Records = append(b.Records, batchtest.Record{Timestamp: timeOf(b.BaseOffset + i), Value: batchtest.JSONValue(w.random, 100)})
		}
		w.must(p.Append(b.Bytes()))
	}
}

// timeOf is in the past of the fake clock, which starts in 2000.
func timeOf(offset int64) int64 { return 900_000_000_000 + 10*offset }

func (w *world) end(p *embedded.Partition, producer int64, commit bool) {
	w.Helper()
	offset := p.State().End
	w.must(p.Append(batchtest.Marker(offset, 0, producer, timeOf(offset), commit)))
}

// upload tiers all that is not yet, as one segment, and takes it off the disk.
func (w *world) upload(p *embedded.Partition, opts embedded.UploadOptions) embedded.Segment {
	w.Helper()
	state := p.State()
	segment, err := p.Upload(state.LocalStart, state.End-1, opts)
	w.must(err)
	w.must(p.SetLocalStart(state.End))
	return segment
}

// fill gives every partition so many plain tiered segments, and a local tail.
func (w *world) fill(segments int) {
	w.Helper()
	for _, p := range w.topic.Partitions() {
		for range segments {
			w.write(p, 0, segmentBatches)
			w.upload(p, embedded.UploadOptions{})
		}
		w.write(p, 0, 2)
	}
}

// oracle reads the topic with plain franz-go, and leaves no trace in the stats.
func (w *world) oracle(committed bool) polltest.Records {
	w.Helper()
	defer w.ResetStats()
	return polltest.Oracle(w.T, w.ClientOpts(), worldTopic, committed)
}

func (w *world) setFault(fault func(key string, pos, n int64) memstore.Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
}

// failKeys fails every request for a key that contains part.
func (w *world) failKeys(part string, fault memstore.Fault) {
	w.setFault(func(key string, _, _ int64) memstore.Fault {
		if strings.Contains(key, part) {
			return fault
		}
		return memstore.Fault{}
	})
}

func (w *world) reader() remotereader.SegmentLister {
	return w.ReaderOver(memstore.Faulty(w.ReaderStore(), func(key string, pos, n int64) memstore.Fault {
		w.mu.Lock()
		fault := w.fault
		w.mu.Unlock()
		if fault == nil {
			return memstore.Fault{}
		}
		return fault(key, pos, n)
	}))
}

// client consumes the topic with the least budget, which reads little ahead.
func (w *world) client(opts ...kgo.Opt) *consumer.Client {
	w.Helper()
	return w.clientOver(w.reader(), append([]kgo.Opt{kgo.ConsumeTopics(worldTopic)}, opts...)...)
}

func (w *world) clientOver(reader remotereader.RemoteStorageReader, opts ...kgo.Opt) *consumer.Client {
	w.Helper()
	return polltest.NewClient(w.T, reader, append(w.ClientOpts(), consumer.Memory(1<<20), consumer.OnSwitch(func(s consumer.Switch) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.switches = append(w.switches, s)
	})), opts...)
}

func (w *world) seenSwitches() []consumer.Switch {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.switches)
}

func (w *world) wantSources(want ...consumer.Source) {
	w.Helper()
	var got []consumer.Source
	for _, s := range w.seenSwitches() {
		got = append(got, s.To)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the sources were %v, want %v: %v", got, want, w.seenSwitches())
	}
}

func (w *world) wantNoTieredBytes() {
	w.Helper()
	if s := w.Stats(); s.RemoteFetches+s.LocalTieredBytes+s.RemoteTimestampLookups != 0 {
		w.Fatalf("the broker served the tier: %+v", s)
	}
}

// untilStorageError polls until an error, which must be a StorageError.
func (w *world) untilStorageError(cl *consumer.Client) (polltest.Records, *consumer.StorageError) {
	w.Helper()
	got, err := polltest.UntilError(w.T, cl)
	failure, ok := errors.AsType[*consumer.StorageError](err)
	if !ok {
		w.Fatalf("after %d records: got %v, want a StorageError", got.Count(), err)
	}
	return got, failure
}

// between returns the records with offsets in [from, until).
func between(all polltest.Records, from, until int64) polltest.Records {
	some := make(polltest.Records)
	for partition, records := range all {
		some[partition] = slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return r.Offset < from || r.Offset >= until })
	}
	return some
}

func joined(parts ...polltest.Records) polltest.Records {
	all := make(polltest.Records)
	for _, part := range parts {
		for partition, records := range part {
			all[partition] = append(all[partition], records...)
		}
	}
	return all
}

var (
	readCommitted = polltest.Isolation(true)
	noFallback    = consumer.Fallback(fallback.Off())
)
