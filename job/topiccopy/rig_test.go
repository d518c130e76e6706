package topiccopy

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/job/snapshot"
	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// A fakeSource gives each chunk as one stored batch.
type fakeSource struct {
	id      remotereader.UUID
	atLeast bool
	start   int64
	records polltest.Records

	// A chunk ends with the partition, or else after a record for which ends says so.
	ends func(*kgo.Record) bool

	// after, unless nil, is called after each chunk with its last record, and can end the read.
	after func(ctx context.Context, r *kgo.Record) error
}

func newSource(partitions, records int) *fakeSource {
	s := &fakeSource{id: remotereader.UUID{1}, records: make(polltest.Records)}
	for p := range int32(partitions) {
		for range records {
			s.add(p, kgo.Record{Key: []byte("k"), Value: fmt.Append(nil, p, len(s.records[p])), Timestamp: time.Now()})
		}
	}
	return s
}

func (s *fakeSource) add(partition int32, r kgo.Record) {
	r.Topic, r.Partition, r.Offset = "source", partition, int64(len(s.records[partition]))
	s.records[partition] = append(s.records[partition], &r)
}

func (s *fakeSource) span(partition int32, from, until int64) consumer.Range {
	return consumer.Range{Topic: "source", TopicID: s.id, Partition: partition, From: from, Until: &until}
}

func (s *fakeSource) Ranges(context.Context, string) (ranges []consumer.Range, _ error) {
	for p, records := range s.records {
		ranges = append(ranges, s.span(p, s.start, records[len(records)-1].Offset+1))
	}
	return ranges, nil
}

func (s *fakeSource) Describe(context.Context, remotereader.UUID) (sourceTopic, error) {
	return sourceTopic{ID: s.id, Partitions: int32(len(s.records)), AtLeast: s.atLeast, Live: !s.atLeast}, nil
}

func (s *fakeSource) Begin(context.Context, []consumer.Range) error { return nil }

func (s *fakeSource) Read(ctx context.Context, rg consumer.Range, take func(input.Chunk) error) error {
	left := slices.DeleteFunc(slices.Clone(s.records[rg.Partition]), func(r *kgo.Record) bool { return r.Offset < rg.From || r.Offset >= *rg.Until })
	for len(left) > 0 {
		n := len(left)
		if s.ends != nil {
			n = cmp.Or(slices.IndexFunc(left, s.ends)+1, n)
		}
		err := ctx.Err()
		if err == nil {
			err = take(storedChunk(left[:n]))
		}
		if err == nil && s.after != nil {
			err = s.after(ctx, left[n-1])
		}
		if rg.From, left = left[n-1].Offset+1, left[n:]; err != nil {
			return err
		}
	}
	if records := s.records[rg.Partition]; rg.From < *rg.Until && *rg.Until <= records[len(records)-1].Offset { // compaction has removed the rest
		return take(input.Chunk{Batches: slices.Values([]input.Batch{}), Next: kgo.EpochOffset{Offset: *rg.Until}})
	}
	return nil
}

func storedChunk(records []*kgo.Record) input.Chunk {
	b := batchtest.Batch{BaseOffset: records[0].Offset}
	for _, r := range records {
		b.Records = append(b.Records, batchtest.Record{
			OffsetDelta: int32(r.Offset - b.BaseOffset), Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value, Headers: r.Headers,
		})
	}
	stored := input.Batch{Data: b.Bytes(), Records: func() ([]*kgo.Record, error) { return records, nil }}
	stored.Header, _ = recordbatch.ParseHeader(stored.Data)
	return input.Chunk{Batches: slices.Values([]input.Batch{stored}), Next: kgo.EpochOffset{Offset: stored.LastOffset + 1}}
}

// with returns the same topic, in other chunks and read with a hook.
func (s *fakeSource) with(ends func(*kgo.Record) bool, after func(context.Context, *kgo.Record) error) *fakeSource {
	hooked := *s
	hooked.ends, hooked.after = ends, after
	return &hooked
}

// at returns a source that calls then once the target has the records up to an offset.
func (s *fakeSource) at(offset int64, then func() error) *fakeSource {
	return s.with(func(r *kgo.Record) bool { return r.Offset == offset }, func(ctx context.Context, r *kgo.Record) error {
		if r.Offset != offset {
			return nil
		}
		if !await.Sleep(ctx, 2100*time.Millisecond) { // a round sends them after a second, and the next commits that
			return ctx.Err()
		}
		return then()
	})
}

// fakeGroups is an origin that has groups, and nothing else.
type fakeGroups []snapshot.Group

func (fakeGroups) expect([]progress.Job) error                        { return nil }
func (fakeGroups) unrecorded(context.Context) ([]StoredTopic, error)  { return nil, nil }
func (g fakeGroups) groups(context.Context) ([]snapshot.Group, error) { return g, nil }

// A rig is a target cluster, to whose topic "target" jobs copy.
type rig struct {
	t       *testing.T
	kafka   *kfake.Cluster
	network kfake.VirtualNetwork
	opts    []kgo.Opt
	admin   *kadm.Client
	log     polltest.Buffer
	aliases aliases
	groups  fakeGroups // that every run moves
}

// inRig runs a test on a fake clock.
func inRig(t *testing.T, test func(*testing.T, *rig), opts ...kfake.Opt) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		var err error
		r.kafka, err = kfake.NewCluster(append([]kfake.Opt{kfake.Ports(9092), kfake.ListenFn(r.network.Listen)}, opts...)...)
		must(t, err)
		defer time.Sleep(time.Hour) // for the goroutines that are left to end
		defer r.kafka.Close()
		r.kafka.ControlKey(kmsg.Produce.Int16(), r.aliases.rename)
		r.kafka.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), r.keepProgress)
		r.opts = []kgo.Opt{kgo.SeedBrokers(r.kafka.ListenAddrs()...), kgo.Dialer(r.network.DialContext), kgo.MetadataMinAge(10 * time.Millisecond)}
		r.admin, err = kadm.NewOptClient(r.opts...)
		must(t, err)
		defer r.admin.Close()
		test(t, r)
	})
}

// keepProgress says that no election has cut the progress. kfake would say that all of it is lost, for as long as
// the new leader's epoch has no batch.
func (r *rig) keepProgress(req kmsg.Request) (kmsg.Response, error, bool) {
	r.kafka.KeepControl()
	asked, resp := req.(*kmsg.OffsetForLeaderEpochRequest).Topics[0], req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: asked.Topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{
		{LeaderEpoch: asked.Partitions[0].LeaderEpoch, EndOffset: math.MaxInt64},
	}}}
	return resp, nil, asked.Topic == ProgressTopic
}

var usual = input.Selection{Topic: "source", Isolation: "read_committed", Bounds: job.Bounds{From: job.Start(), Until: job.Bound{Kind: job.AtEnd}}}

func (r *rig) job(source source) config {
	return config{
		Topic: "target", Settings: usual, StallTimeout: time.Minute, Source: source,
		Log: input.Log{Logger: slog.New(slog.NewTextHandler(&r.log, nil))},
	}
}

func (r *rig) run(job config) error { return r.runWith(job, func(*exchange) {}) }

func (r *rig) copy(source source) error { return r.run(r.job(source)) }

// create creates a topic with settings that are given as KEY=VALUE.
func (r *rig) create(topic string, partitions int32, settings ...string) {
	configs := make(map[string]*string)
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := r.admin.CreateTopic(r.t.Context(), partitions, 1, configs, topic)
	must(r.t, err)
}

func (r *rig) set(key, value string) {
	altered, err := r.admin.AlterTopicConfigs(r.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, "target")
	must(r.t, err)
	must(r.t, altered[0].Err)
}

func (r *rig) deleteTarget() {
	_, err := r.admin.DeleteTopic(r.t.Context(), "target")
	must(r.t, err)
}

// produce adds another producer's record to the target.
func (r *rig) produce(partition int32, key string) {
	client, err := kgo.NewClient(append(slices.Clone(r.opts), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	must(r.t, err)
	defer client.Close()
	must(r.t, client.ProduceSync(r.t.Context(), &kgo.Record{Topic: "target", Partition: partition, Key: []byte(key), Value: []byte("other")}).FirstErr())
}

// read returns what a consumer with default settings finds in the target.
func (r *rig) read() polltest.Records { return polltest.Oracle(r.t, r.opts, "target", false) }

// want checks the target's records, and that it has no other offsets, such as markers.
func (r *rig) want(want polltest.Records) {
	r.t.Helper()
	got := r.read()
	for _, p := range r.kafka.PartitionInfos("target") {
		if p.HighWatermark != int64(len(want[p.Partition])) {
			r.t.Fatalf("partition %d ends at offset %d, want %d", p.Partition, p.HighWatermark, len(want[p.Partition]))
		}
	}
	r.compare(got, want)
}

func (r *rig) compare(got, want polltest.Records) {
	r.t.Helper()
	if got.Count() != want.Count() {
		r.t.Fatalf("the target has %d records, want %d", got.Count(), want.Count())
	}
	describe := func(r *kgo.Record) string {
		return fmt.Sprintf("%d %#v %#v %#v", r.Timestamp.UnixMilli(), r.Key, r.Value, append([]kgo.RecordHeader{}, r.Headers...))
	}
	for p, records := range want {
		for i, record := range records {
			if describe(got[p][i]) != describe(record) {
				r.t.Fatalf("record %d of partition %d is %.300s, want %.300s", i, p, describe(got[p][i]), describe(record))
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got the error %v, want one with %q", err, phrase)
		}
	}
}
