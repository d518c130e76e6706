package dropin

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

type dropinOffsets = map[string]map[int32]kgo.EpochOffset

// dropinClient is what kgo.Client and consumer.Client must agree on.
type dropinClient interface {
	PollFetches(context.Context) kgo.Fetches
	PollRecords(context.Context, int) kgo.Fetches
	SetOffsets(dropinOffsets)
	PauseFetchTopics(...string) []string
	ResumeFetchTopics(...string)
	PauseFetchPartitions(map[string][]int32) map[string][]int32
	ResumeFetchPartitions(map[string][]int32)
	MarkCommitRecords(...*kgo.Record)
	MarkCommitOffsets(dropinOffsets)
	CommitRecords(context.Context, ...*kgo.Record) error
	CommitUncommittedOffsets(context.Context) error
	CommitMarkedOffsets(context.Context) error
	CommitOffsets(context.Context, dropinOffsets, func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error))
	CommitOffsetsSync(context.Context, dropinOffsets, func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error))
	UncommittedOffsets() dropinOffsets
	MarkedOffsets() dropinOffsets
	CommittedOffsets() dropinOffsets
	AddConsumeTopics(...string)
	GetConsumeTopics() []string
	PurgeTopicsFromConsuming(...string)
	PurgeTopicsFromClient(...string)
	AddConsumePartitions(map[string]map[int32]kgo.Offset)
	RemoveConsumePartitions(map[string][]int32)
	ForceMetadataRefresh()
	ForceRebalance()
	AllowRebalance()
	LeaveGroup()
	Close()
	CloseAllowingRebalance()
}

var (
	dropinNothing = kgo.WithHooks()

	dropinModes = map[string]kgo.Opt{
		"default": dropinNothing, "greedy": kgo.GreedyAutoCommit(), "marks": kgo.AutoCommitMarks(), "disabled": kgo.DisableAutoCommit(),
	}
	dropinProtocols = map[string]kgo.Opt{
		"eager": kgo.Balancers(kgo.RangeBalancer()), "cooperative": dropinNothing, "KIP-848": kgo.ServerSideBalancer(),
	}
	dropinCommitted = polltest.Isolation(true)
)

// A dropinRig is a cluster with the topic "in".
type dropinRig struct {
	*embedded.Cluster
	t     *testing.T
	admin *kadm.Client
	want  polltest.Records // under read_committed
}

func dropinStart(t *testing.T, opts embedded.Options) *dropinRig {
	opts.Brokers, opts.MetadataPartitions = 2, 1
	opts.Kafka = append(opts.Kafka, kfake.GroupMinSessionTimeout(100*time.Millisecond),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}))
	cluster, err := embedded.Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	r := &dropinRig{Cluster: cluster, t: t}
	r.admin = kadm.NewClient(r.plain())
	return r
}

// dropinBubble runs a test on a fake clock, and fails it if a goroutine is left.
// It suits groups of one: the clock stops while a commit waits for a join.
func dropinBubble(t *testing.T, test func(r *dropinRig)) {
	synctest.Test(t, func(t *testing.T) { test(dropinStart(t, embedded.Options{InMemory: true})) })
}

// dropinLive runs a test on the real clock, and fails it if a goroutine is left.
func dropinLive(t *testing.T, test func(r *dropinRig)) {
	label := fmt.Sprintf("%p", t)
	t.Cleanup(func() {
		var left []string
		for deadline := time.Now().Add(polltest.Patience / 4); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			var profile bytes.Buffer
			_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
			left = slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
				return !strings.Contains(stack, `"dropin":"`+label)
			})
			if len(left) == 0 {
				return
			}
		}
		t.Errorf("goroutines are left:\n%s", strings.Join(left, "\n\n"))
	})
	pprof.Do(context.Background(), pprof.Labels("dropin", label), func(context.Context) {
		test(dropinStart(t, embedded.Options{InMemory: true}))
	})
}

// dropinTogether runs subtests that mostly wait, all at once.
func dropinTogether(t *testing.T, tests map[string]func(r *dropinRig)) {
	t.Parallel()
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() { t.Run(name, func(t *testing.T) { dropinLive(t, test) }) })
	}
	wg.Wait()
}

func (r *dropinRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *dropinRig) equal(what string, got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("%s:\ngot  %s\nwant %s", what, got, want)
	}
}

func (r *dropinRig) opts(opts ...kgo.Opt) []kgo.Opt {
	return slices.Concat(r.ClientOpts(), []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(100 * time.Millisecond),
	}, opts)
}

func (r *dropinRig) plain(opts ...kgo.Opt) *kgo.Client {
	r.t.Helper()
	cl, err := kgo.NewClient(r.opts(opts...)...)
	r.must(err)
	r.t.Cleanup(cl.CloseAllowingRebalance)
	return cl
}

func (r *dropinRig) ktier(opts ...kgo.Opt) *consumer.Client {
	r.t.Helper()
	return polltest.NewClient(r.t, r.Reader(), r.opts(opts...))
}

// member joins the group "g", to read "in" under read_committed.
func (r *dropinRig) member(opts ...kgo.Opt) *consumer.Client {
	r.t.Helper()
	return r.ktier(dropinGroup(opts...)...)
}

func dropinGroup(opts ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("in"), dropinCommitted, kgo.HeartbeatInterval(100 * time.Millisecond),
	}, opts...)
}

// fill writes transactions of five records to each partition of a new topic, a
// second apart. The second of every three aborts, the leaders change half way,
// and the first two thirds are tiered.
func (r *dropinRig) fill(topic string, partitions int32, transactions int) *dropinRig {
	r.t.Helper()
	created, err := r.CreateTopic(topic, partitions)
	r.must(err)
	producer := r.plain(kgo.TransactionalID("fill-" + topic))
	defer producer.Close()
	for i := range transactions {
		if i == transactions/2 {
			for _, p := range created.Partitions() {
				r.must(p.Elect(embedded.Election{Leader: 1 - p.State().Leader}))
			}
		}
		var records []*kgo.Record
		for n := range 5 * partitions {
			records = append(records, &kgo.Record{
				Topic: topic, Partition: n % partitions, Value: fmt.Appendf(nil, "%d.%d", i, n), Timestamp: dropinTime(i),
			})
		}
		r.must(producer.BeginTransaction())
		r.must(producer.ProduceSync(r.t.Context(), records...).FirstErr())
		r.must(producer.EndTransaction(r.t.Context(), i%3 != 1))
	}
	if topic == "in" {
		r.want = polltest.Oracle(r.t, r.ClientOpts(), topic, true)
	}
	r.must(r.Tier(topic, embedded.TierOptions{SegmentBytes: 600, Until: int64(transactions * 4)}))
	return r
}

// dropinTime is later than the markers' times, which are the fake clock's.
func dropinTime(transaction int) time.Time {
	return time.Date(2000, 1, 2, 0, 0, transaction, 0, time.UTC)
}

func (r *dropinRig) produce(topic string, partition int32, value string) {
	r.t.Helper()
	producer := r.plain()
	defer producer.Close()
	r.must(producer.ProduceSync(r.t.Context(), &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}).FirstErr())
}

// commits returns a group's commits in "in".
func (r *dropinRig) commits(group string) map[int32]kgo.EpochOffset {
	commits := make(map[int32]kgo.EpochOffset)
	if info := r.Kafka().GroupInfo(group); info != nil {
		for partition, commit := range info.Commits["in"] {
			commits[partition] = kgo.EpochOffset{Epoch: commit.LeaderEpoch, Offset: commit.Offset}
		}
	}
	return commits
}

// dropinAfter is the commit that follows a record.
func dropinAfter(r *kgo.Record) kgo.EpochOffset {
	return kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
}

// dropinQuiet polls for a time of the fake clock, and describes the records by
// partition, and the distinct errors.
func dropinQuiet(cl dropinClient, d time.Duration) string {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	got := make(map[string][]string)
	for {
		fetches := cl.PollFetches(ctx)
		if err := fetches.Err0(); err != nil && err == ctx.Err() { //nolint:errorlint // it is returned bare
			break
		}
		fetches.EachRecord(func(r *kgo.Record) {
			key := fmt.Sprintf("%s-%d", r.Topic, r.Partition)
			got[key] = append(got[key], fmt.Sprintf("%d@%d=%q", r.Offset, r.LeaderEpoch, r.Value))
		})
		fetches.EachError(func(topic string, partition int32, err error) {
			got[fmt.Sprintf("%s-%d: %s", topic, partition, dropinKind(err))] = nil
		})
		if fetches.Err() != nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(got)) {
		lines = append(lines, fmt.Sprint(key, got[key]))
	}
	return strings.Join(lines, "\n")
}

// A dropinScript drives one client, and notes what it sees.
type dropinScript func(r *dropinRig, open func(...kgo.Opt) dropinClient, note func(format string, args ...any))

// dropinCompare runs a script on plain franz-go and on ktier, each with a cluster
// of its own, and fails at the first note that differs. It returns the notes.
func dropinCompare(t *testing.T, script dropinScript) string {
	t.Helper()
	var want, got []string
	dropinBubble(t, func(r *dropinRig) {
		// A partition whose offset is listed late waits out the long poll, which by
		// default outlasts a script's quiet spells. This is ktier's own cap.
		shortPolls := []kgo.Opt{kgo.FetchMaxWait(500 * time.Millisecond)}
		script(r, func(opts ...kgo.Opt) dropinClient { return r.plain(slices.Concat(shortPolls, opts)...) },
			func(format string, args ...any) { want = append(want, fmt.Sprintf(format, args...)) })
	})
	dropinBubble(t, func(r *dropinRig) {
		script(r, func(opts ...kgo.Opt) dropinClient { return r.ktier(opts...) },
			func(format string, args ...any) { got = append(got, fmt.Sprintf(format, args...)) })
		if s := r.Stats(); s.RemoteFetches+s.RemoteTimestampLookups > 0 {
			r.t.Errorf("the broker read its tier: %+v", s)
		}
	})
	for i := range min(len(want), len(got)) {
		if want[i] != got[i] {
			t.Fatalf("after\n%s\n\nfranz-go: %s\n\nktier:    %s", strings.Join(want[max(0, i-8):i], "\n"), want[i], got[i])
		}
	}
	if len(want) != len(got) || len(want) == 0 {
		t.Fatalf("franz-go made %d notes, and ktier %d", len(want), len(got))
	}
	return strings.Join(want, "\n")
}
