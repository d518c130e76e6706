package topiccopy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/job"
	"github.com/ktier/ktier/remotereader"
)

func TestNullAndEmptyStayApart(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(0, 0)
		kinds := [][]byte{nil, {}, {0}}
		for _, key := range kinds {
			for _, value := range kinds {
				source.add(0, kgo.Record{Key: key, Value: value, Timestamp: time.UnixMilli(-1)})
				source.add(0, kgo.Record{Key: key, Value: value, Timestamp: time.UnixMilli(0), Headers: []kgo.RecordHeader{{Value: key}, {Key: "h", Value: value}}})
			}
		}
		must(t, r.copy(source))
		r.want(source.records)
	})
}

func TestKilledRunsResumeAndTheEndIsPinned(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(2, 200)
		r.create("target", 2, "max.message.bytes=600")
		want := maps.Clone(source.records)
		for range 2 {
			wantError(t, r.runWith(r.job(source), onBatch(1, killAfter)), "killed")
			source.add(0, kgo.Record{Timestamp: time.Now()})
			r.aliases.forget()
		}
		must(t, r.copy(source))
		must(t, r.copy(source))
		r.want(want)
		if log := r.log.String(); !strings.Contains(log, "resuming") || !strings.Contains(log, "already finished") {
			t.Error(log)
		}
	})
}

func TestProgressThatWasNotCommittedNeitherCountsNorHoldsOthersUp(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		wantError(t, r.runWith(r.job(source), on(kmsg.EndTxn, 3, killBefore)), "killed")
		other := r.job(source)
		other.Topic = "other"
		must(t, r.run(other))
		must(t, r.copy(source))
		r.want(source.records)
	})
}

// The first run finishes after the second has read the progress, and before it is fenced.
func TestProgressIsReadAfterFencing(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		fencing, finished, second := make(chan struct{}), make(chan struct{}), make(chan error)
		must(t, r.copy(source.at(3, func() error {
			go func() {
				second <- r.runWith(r.job(source), on(kmsg.InitProducerID, 1, func(*exchange) { close(fencing); <-finished }))
			}()
			<-fencing
			return nil
		})))
		r.aliases.forget()
		close(finished)
		must(t, <-second)
		r.want(source.records)
	})
}

func TestASecondRunFencesTheFirst(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		wantError(t, r.copy(source.at(3, func() error { return r.copy(source) })), "fenced", "ktier-copy:target:job")
		r.want(source.records)
	})
}

func TestOtherSettingsAreRefusedAndFenceNobody(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		other := r.job(source)
		other.Settings.From = job.Ago(time.Minute)
		wantError(t, r.runWith(other, on(kmsg.EndTxn, 1, killAfter)), "killed")
		// That run copied nothing, so this one may replace it. This one may have, although its progress counts nothing.
		wantError(t, r.runWith(r.job(source.at(1, func() error { return nil })), onBatch(1, killAfter)), "killed")
		wantError(t, r.run(other), "other settings", "job.Source.From start", "job.Source.From -1m0s")
		must(t, r.copy(source.at(3, func() error {
			wantError(t, r.run(other), "other settings")
			return nil
		})))
		r.want(source.records)

		other.Append = "again"
		must(t, r.run(other))
		must(t, r.run(other))
		r.want(polltest.Records{0: slices.Concat(source.records[0], source.records[0])})
	})
}

func TestANewTargetOfTheSameNameIsFilled(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		must(t, r.copy(source))
		r.deleteTarget()
		r.create("target", 1)
		must(t, r.copy(source))
		r.want(source.records)

		r.deleteTarget()
		wantError(t, r.copy(source.at(3, func() error {
			r.deleteTarget()
			r.create("target", 1)
			return nil
		})), "deleted during the copy")
		r.deleteTarget()
		must(t, r.copy(source))
		r.want(source.records)
	})
}

func TestJobsDoNotShareAPartition(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		some := r.job(source)
		some.Partitions = "0"
		must(t, r.copy(source.at(0, func() error {
			wantError(t, r.run(some), "belongs to another copy, ktier-copy:target:job")
			return nil
		})))
		r.want(source.records)
	})
}

func TestLostProgressDoesNotRepeatTheCopy(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		must(t, r.copy(source))
		_, err := r.admin.DeleteTopic(t.Context(), ProgressTopic)
		must(t, err)
		wantError(t, r.copy(source), "already holds records", "topiccopy.Options.Append")
		r.want(source.records)
	})
}

func TestAProgressTopicThatExpiresIsRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.create(ProgressTopic, 1, "cleanup.policy=compact,delete")
		wantError(t, r.copy(newSource(1, 1)), "cleanup.policy=compact")
	})
}

func TestAStalledTargetEndsTheRun(t *testing.T) {
	for name, stalls := range map[string]func(*exchange) bool{
		"batches": (*exchange).hasBatch,
		"commits": func(e *exchange) bool { return e.key == kmsg.EndTxn },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				source := newSource(1, 10)
				wantError(t, r.runWith(r.job(source), func(e *exchange) { e.lost = stalls(e) }), "has stalled for 1m0s")
				must(t, r.copy(source))
				r.want(source.records)
			})
		})
	}
}

func TestAThrottleIsNoStall(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	const bytesPerSecond, size = 5000, 10_000
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(8, 0)
		data := noise(400 * size)
		for i := range 400 {
			source.add(int32(i%8), kgo.Record{Value: data[i*size:][:size], Timestamp: time.Now()})
		}
		job := r.job(source)
		job.StallTimeout = 5 * time.Second
		longThrottle := on(kmsg.Metadata, 2, func(e *exchange) { e.throttle = time.Minute })
		must(t, r.runWith(job, func(e *exchange) {
			e.throttle = time.Duration(len(e.request)) * time.Second / bytesPerSecond
			if longThrottle(e); len(e.request) > 2<<20 || e.key == kmsg.Produce && len(e.request) < 50 {
				t.Errorf("a request has %d bytes, so it is too large, or its lease ended while it waited", len(e.request))
			}
		}))
		r.want(source.records)
		if log := r.log.String(); !strings.Contains(log, "throttles") || strings.Contains(log, "WARN") {
			t.Error(log)
		}
	})
}

func TestProgressIsStampedNow(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		began := time.Now()
		must(t, r.copy(newSource(1, 1)))
		if stamp := polltest.Oracle(t, r.opts, ProgressTopic, true)[0][0].Timestamp; stamp.Before(began) {
			t.Errorf("the progress is stamped %v", stamp)
		}
	})
}

func TestARefusedBatchIsSentByTheNextRun(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		wantError(t, r.copy(source.at(3, func() error {
			r.set("max.message.bytes", "20")
			return nil
		})), "offset 4 of source-0", kerr.MessageTooLarge.Message, "max.message.bytes")
		r.want(polltest.Records{0: source.records[0][:4]})
		r.set("max.message.bytes", "100000")
		must(t, r.copy(source))
		r.want(source.records)
	})
}

// A shardSource is one shard of a plan.
type shardSource struct {
	*fakeSource
	ranges []consumer.Range
}

func (s shardSource) Ranges(context.Context, string) ([]consumer.Range, error) { return s.ranges, nil }

func TestShardsKeepAPartitionInOrder(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		s := newSource(2, 30)
		shards := []consumer.Shard{
			{Ranges: []consumer.Range{s.span(0, 0, 10)}},
			{Ranges: []consumer.Range{s.span(0, 10, 20)}},
			{Ranges: []consumer.Range{s.span(0, 20, 30), s.span(1, 0, 30)}},
			{Ranges: []consumer.Range{}},
		}
		shard := func(i int) config {
			job := r.job(shardSource{s, shards[i].Ranges})
			job.Shards, job.Shard = shards, i
			return job
		}
		wantError(t, r.run(shard(2)), "waited for shard 0", "consumer.StallTimeout")
		r.want(polltest.Records{1: s.records[1]})

		done := make(chan error)
		for _, i := range []int{3, 2, 1} {
			go func() { done <- r.run(shard(i)) }()
		}
		polltest.Eventually(t, "two shards wait", func() bool { return strings.Count(r.log.String(), "waiting for shard 0") == 3 })
		must(t, errors.Join(r.run(shard(0)), <-done, <-done, <-done))
		r.want(s.records)

		shards[1].Ranges[0].From--
		_, err := Run(t.Context(), job.Source{Reader: unread{}, Plan: &consumer.Plan{Shards: shards}}, Options{Connection: r.opts})
		wantError(t, err, "two shards of the plan have offset 9 of source-0")
	})
}

// An unread is the reader of a source that is refused before it is read.
type unread struct {
	remotereader.RemoteStorageReader
}

func TestTheKeysOfTheProgress(t *testing.T) {
	for want, job := range map[string]config{
		"ktier-copy:t:job":                {Topic: "t"},
		"ktier-copy:t:job:partitions=0-2": {Topic: "t", Partitions: "0-2"},
		"ktier-copy:t:append=a:shard=0":   {Topic: "t", Append: "a", Shards: []consumer.Shard{{}}},
	} {
		if got := job.id(0); got != want {
			t.Errorf("the key is %s, want %s", got, want)
		}
	}
}
