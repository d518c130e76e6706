package topiccopy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

var errStopped = errors.New("the source stopped")

// A fakeSource holds records whose offsets are their indexes, and gives them one at a time.
type fakeSource struct {
	id      remotereader.UUID
	configs map[string]string
	records polltest.Records

	// after, unless nil, is called after each record, and can end the read.
	after func(w *Writer, r *kgo.Record) error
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

func (s *fakeSource) Ranges(context.Context) (ranges []consumer.Range, _ error) {
	for p, records := range s.records {
		ranges = append(ranges, s.span(p, 0, int64(len(records))))
	}
	return ranges, nil
}

func (s *fakeSource) Describe(context.Context, remotereader.UUID) (SourceTopic, error) {
	return SourceTopic{ID: s.id, Partitions: int32(len(s.records)), Configs: s.configs}, nil
}

func (s *fakeSource) Read(ctx context.Context, ranges []consumer.Range, w *Writer) error {
	for _, rg := range ranges {
		for _, r := range s.records[rg.Partition][rg.From:*rg.Until] {
			poll := kgo.Fetches{{Topics: []kgo.FetchTopic{{Partitions: []kgo.FetchPartition{{Partition: r.Partition, Records: []*kgo.Record{r}}}}}}}
			err := w.Write(ctx, poll)
			if err == nil && s.after != nil {
				err = s.after(w, r)
			}
			if err != nil {
				return err
			}
		}
	}
	return w.Advance(ctx, nil, true)
}

// with returns the same topic, read with a hook.
func (s *fakeSource) with(after func(*Writer, *kgo.Record) error) *fakeSource {
	hooked := *s
	hooked.after = after
	return &hooked
}

// stopping returns a source that has offset commit committed, and stops once the record
// after it is in the target.
func (s *fakeSource) stopping(commit int64, then func(w *Writer) error) *fakeSource {
	return s.with(func(w *Writer, r *kgo.Record) error {
		switch r.Offset {
		case commit:
			return w.Advance(context.Background(), nil, true)
		case commit + 1:
			if err := w.client.Flush(context.Background()); err != nil {
				return err
			}
			return then(w)
		}
		return nil
	})
}

// die leaves the transaction open, as a kill does.
func die(w *Writer) error {
	w.end(errStopped)
	return errStopped
}

// A rig is a target cluster, to whose topic "target" jobs copy.
type rig struct {
	t     *testing.T
	kafka *kfake.Cluster
	opts  []kgo.Opt
	admin *kadm.Client
	log   polltest.Buffer
}

func newRig(t *testing.T, opts ...kfake.Opt) *rig {
	t.Parallel()
	kafka, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1)}, opts...)...)
	must(t, err)
	t.Cleanup(kafka.Close)
	r := &rig{t: t, kafka: kafka, opts: []kgo.Opt{kgo.SeedBrokers(kafka.ListenAddrs()...), kgo.MetadataMinAge(10 * time.Millisecond)}}
	r.admin, err = kadm.NewOptClient(r.opts...)
	must(t, err)
	t.Cleanup(r.admin.Close)
	return r
}

func (r *rig) job(source Source) Job {
	return Job{
		Connection: r.opts, Topic: "target", Settings: "usual", StallTimeout: time.Minute, Source: source,
		Logf: func(format string, args ...any) { fmt.Fprintf(&r.log, format+"\n", args...) },
	}
}

func (r *rig) run(job Job) error { return Run(polltest.Context(r.t), job) }

func (r *rig) copy(source Source) error { return r.run(r.job(source)) }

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

// want checks what a read_committed reader finds in the target.
func (r *rig) want(want polltest.Records) {
	r.t.Helper()
	got := polltest.Oracle(r.t, r.opts, "target", true)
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
