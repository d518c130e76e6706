package topiccopy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

func TestNullAndEmptyStayApart(t *testing.T) {
	r, source := newRig(t), newSource(0, 0)
	kinds := [][]byte{nil, {}, {0}}
	for _, key := range kinds {
		for _, value := range kinds {
			source.add(0, kgo.Record{Key: key, Value: value, Timestamp: time.UnixMilli(-1)})
			source.add(0, kgo.Record{Key: key, Value: value, Timestamp: time.UnixMilli(0), Headers: []kgo.RecordHeader{{Value: key}, {Key: "h", Value: value}}})
		}
	}
	must(t, r.copy(source))
	r.want(source.records)
}

func TestKilledRunsResumeAndTheEndIsPinned(t *testing.T) {
	r, source := newRig(t), newSource(2, 20)
	want := polltest.Records{0: source.records[0], 1: source.records[1]}
	for _, commit := range []int64{-1, 3, 11} {
		wantError(t, r.copy(source.stopping(commit, die)), errStopped.Error())
		source.add(0, kgo.Record{Timestamp: time.Now()})
	}
	must(t, r.copy(source))
	must(t, r.copy(source))
	r.want(want)
	if log := r.log.String(); !strings.Contains(log, "after 12 records") || !strings.Contains(log, "already finished") {
		t.Error(log)
	}
}

// dieInCommit leaves the progress in the open transaction too.
func dieInCommit(w *Writer) error {
	value, _ := json.Marshal(w.progress)
	return errors.Join(w.client.ProduceSync(context.Background(), &kgo.Record{Topic: ProgressTopic, Key: []byte(w.id), Value: value}).FirstErr(), die(w))
}

func TestProgressThatWasNotCommittedNeitherCountsNorHoldsOthersUp(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	wantError(t, r.copy(source.stopping(3, dieInCommit)), errStopped.Error())
	other := r.job(source)
	other.Topic = "other"
	must(t, r.run(other))
	must(t, r.copy(source))
	r.want(source.records)
}

// The first run commits after the second has read the progress, and before it is fenced.
func TestProgressIsReadAfterFencing(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	second := make(chan error, 1)
	err := r.copy(source.stopping(3, func(w *Writer) error {
		fencing, committed := make(chan struct{}), make(chan struct{})
		r.kafka.ControlKey(kmsg.InitProducerID.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			r.kafka.DropControl()
			close(fencing)
			r.kafka.SleepControl(func() { <-committed })
			return nil, nil, false
		})
		go func() { second <- r.copy(source) }()
		<-fencing
		must(t, w.Advance(t.Context(), nil, true))
		close(committed)
		return <-second
	}))
	wantError(t, err, "fenced", "ktier-copy:target:job")
	r.want(source.records)
}

func TestASecondRunFencesAnOpenTransaction(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	wantError(t, r.copy(source.stopping(3, func(*Writer) error { return r.copy(source) })), "another run of the same copy")
	r.want(source.records)
}

func TestOtherSettingsAreRefusedAndFenceNobody(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	other := r.job(source)
	other.Settings = "unusual"
	wantError(t, r.run(func() Job { j := other; j.Source = source.stopping(-1, die); return j }()), errStopped.Error())
	// That run copied nothing, so this one may replace it.
	must(t, r.copy(source.stopping(3, func(*Writer) error {
		wantError(t, r.run(other), "other settings, usual, and not unusual")
		return nil
	})))
	r.want(source.records)

	other.Append = "again"
	must(t, r.run(other))
	must(t, r.run(other))
	r.want(polltest.Records{0: slices.Concat(source.records[0], source.records[0])})
}

func TestANewTargetOfTheSameNameIsFilled(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	must(t, r.copy(source))
	r.deleteTarget()
	r.create("target", 1)
	must(t, r.copy(source))
	r.want(source.records)

	r.deleteTarget()
	wantError(t, r.copy(source.stopping(3, func(*Writer) error {
		r.deleteTarget()
		r.create("target", 1)
		return nil
	})), "deleted during the copy")
	r.deleteTarget()
	must(t, r.copy(source))
	r.want(source.records)
}

func TestJobsDoNotShareAPartition(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	some := r.job(source)
	some.Partitions = "0"
	must(t, r.copy(source.stopping(-1, func(*Writer) error {
		wantError(t, r.run(some), "belongs to another copy, ktier-copy:target:job")
		return nil
	})))
	r.want(source.records)
}

func TestLostProgressDoesNotRepeatTheCopy(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	must(t, r.copy(source))
	_, err := r.admin.DeleteTopic(t.Context(), ProgressTopic)
	must(t, err)
	wantError(t, r.copy(source), "already holds records", "--append")
	r.want(source.records)
}

func TestAProgressTopicThatExpiresIsRefused(t *testing.T) {
	r := newRig(t)
	r.create(ProgressTopic, 1, "cleanup.policy=compact,delete")
	wantError(t, r.copy(newSource(1, 1)), "cleanup.policy=compact")
}

func TestAStalledTargetEndsTheRun(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			r, source := newRig(t), newSource(1, 10)
			job := r.job(source.stopping(3, func(w *Writer) error {
				w.cluster.stallTimeout = 300 * time.Millisecond
				r.kafka.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
					r.kafka.KeepControl()
					return nil, errors.New("the connection drops"), true
				})
				return nil
			}))
			wantError(t, r.run(job), "has stalled for 300ms")
		})
	}
}

func TestAFailedBatchIsNotCommitted(t *testing.T) {
	r, source := newRig(t), newSource(1, 10)
	wantError(t, r.copy(source.stopping(3, func(*Writer) error {
		r.set("max.message.bytes", "20")
		return nil
	})), "offset 5 of source-0", kerr.MessageTooLarge.Message, "max.message.bytes")
	r.want(polltest.Records{0: source.records[0][:4]})
	r.set("max.message.bytes", "100000")
	must(t, r.copy(source))
	r.want(source.records)
}

// A shardSource is one shard of a plan.
type shardSource struct {
	*fakeSource
	ranges []consumer.Range
}

func (s shardSource) Ranges(context.Context) ([]consumer.Range, error) { return s.ranges, nil }

func TestShardsKeepAPartitionInOrder(t *testing.T) {
	r, s := newRig(t), newSource(2, 30)
	shards := []consumer.Shard{
		{Ranges: []consumer.Range{s.span(0, 0, 10)}},
		{Ranges: []consumer.Range{s.span(0, 10, 20)}},
		{Ranges: []consumer.Range{s.span(0, 20, 30), s.span(1, 0, 30)}},
		{Ranges: []consumer.Range{}},
	}
	shard := func(i int) Job {
		job := r.job(shardSource{s, shards[i].Ranges})
		job.Shards, job.Shard = shards, i
		return job
	}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	alone := shard(2)
	alone.Logf = func(format string, _ ...any) {
		if strings.HasPrefix(format, "waiting for") {
			interrupt()
		}
	}
	wantError(t, Run(ctx, alone), "canceled")
	r.want(polltest.Records{1: s.records[1]})

	done := make(chan error)
	for _, i := range []int{3, 2, 1} {
		go func() { done <- r.run(shard(i)) }()
	}
	polltest.Eventually(t, "two shards wait", func() bool { return strings.Count(r.log.String(), "waiting for shard 0") == 2 })
	must(t, errors.Join(r.run(shard(0)), <-done, <-done, <-done))
	r.want(s.records)

	shards[1].Ranges[0].From--
	wantError(t, r.run(shard(0)), "offset 9 of partition 0 in two shards")
}

func TestAShardStopsWaitingForOneThatDoesNotRun(t *testing.T) {
	r, s := newRig(t), newSource(1, 2)
	shards := []consumer.Shard{{Ranges: []consumer.Range{s.span(0, 0, 1)}}, {Ranges: []consumer.Range{s.span(0, 1, 2)}}}
	job := r.job(nil)
	job.Shards, job.Shard = shards, 1
	c, err := connect(t.Context(), job)
	must(t, err)
	defer c.close()
	job.StallTimeout = time.Millisecond // for the wait alone, since c has its own
	_, err = (&run{Job: job, cluster: c, log: newProgressLog(c, job.Topic)}).awaitTurn(t.Context(), shards[1].Ranges)
	wantError(t, err, "shard 0", "--stall-timeout")
}

func TestVersion1OfTheProgress(t *testing.T) {
	data, err := os.ReadFile("testdata/progress-v1.json")
	must(t, err)
	p, err := parseProgress(data)
	must(t, err)
	left, err := json.Marshal(p.rangesLeft())
	must(t, err)
	const want = `[{"topic":"orders","topic_id":"AQAAAAAAAAAAAAAAAAAAAA","partition":1,"from":52,"until":320,"leader_epoch":3,` +
		`"isolation":"read_committed","stamped":{"from":"2026-01-02T00:00:00Z"}}]`
	if string(left) != want || p.TargetTopicID != (remotereader.UUID{2}) || p.Records != 150 || p.find(0).Bytes != 13200 {
		t.Errorf("got %+v with %s left", p, left)
	}
	_, err = parseProgress(bytes.Replace(data, []byte(`"version":1`), []byte(`"version":2`), 1))
	wantError(t, err, "version 2")

	for want, job := range map[string]Job{
		"ktier-copy:t:job":                {Topic: "t"},
		"ktier-copy:t:job:partitions=0-2": {Topic: "t", Partitions: "0-2"},
		"ktier-copy:t:append=a:shard=0":   {Topic: "t", Append: "a", Shards: []consumer.Shard{{}}},
	} {
		if got := job.id(0); got != want {
			t.Errorf("the key is %s, want %s", got, want)
		}
	}
}
