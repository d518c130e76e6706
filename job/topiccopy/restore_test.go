package topiccopy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/job/snapshot"
)

// without returns the source as it is once some offsets are gone.
func (s *fakeSource) without(gone func(offset int64) bool) *fakeSource {
	left := *s
	left.records = polltest.Records{0: slices.DeleteFunc(slices.Clone(s.records[0]), func(r *kgo.Record) bool { return gone(r.Offset) })}
	return &left
}

func groupAt(name string, offset int64) snapshot.Group {
	return snapshot.Group{Name: name, Commits: []snapshot.Commit{{Topic: "source", Offset: offset, Metadata: "note"}}}
}

// moved runs a copy with one group, and returns where that is in the target.
func (r *rig) moved(source source, group string, commit int64) (int64, Outcome) {
	r.t.Helper()
	result, err := r.runAll([]config{r.job(source)}, fakeGroups{groupAt(group, commit)}, func(*exchange) {})
	must(r.t, err)
	commits, err := r.admin.FetchOffsets(r.t.Context(), group)
	must(r.t, err)
	got, _ := commits.Lookup("target", 0)
	if c := result.Commits[0]; c.Target != got.At || c.Outcome != AlreadyPast && (got.LeaderEpoch != -1 || got.Metadata != "note") {
		r.t.Errorf("the result has %+v, and the group %+v", c, got)
	}
	return got.At, result.Commits[0].Outcome
}

func TestEveryCommitGoesToItsRecord(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 60).without(func(offset int64) bool { return offset < 5 || offset%7 == 0 || offset/10 == 3 })
		source.start = 3
		must(t, r.copy(source))
		for commit := range int64(63) {
			want, wantOutcome := int64(len(source.without(func(offset int64) bool { return offset >= commit }).records[0])), SameRecord
			if commit < 3 {
				wantOutcome = BeforeStart
			} else if commit > 60 {
				wantOutcome = PastEnd
			}
			if got, outcome := r.moved(source, fmt.Sprint(commit), commit); got != want || outcome != wantOutcome {
				t.Errorf("the commit %d became %d (%s), want %d (%s)", commit, got, outcome, want, wantOutcome)
			}
		}
	})
}

func TestACommitThatWasKnownNeedsNoSecondRead(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		reads := 0
		source := newSource(1, 60).without(func(offset int64) bool { return offset%7 == 0 }).with(nil, func(context.Context, *kgo.Record) error { reads++; return nil })
		if got, _ := r.moved(source, "g", 30); got != 25 || reads != 1 {
			t.Errorf("the commit became %d, after %d reads", got, reads)
		}
	})
}

func TestACommitInASourceThatHasSinceBeenCompacted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 60).without(func(offset int64) bool { return offset == 1 })
		must(t, r.copy(source))
		later := source.without(func(offset int64) bool { return offset%3 == 0 })
		for commit, want := range map[int64]int64{20: 19, 21: 21, 22: 21, 58: 57} {
			if got, outcome := r.moved(later, fmt.Sprint(commit), commit); got != want || outcome != SameRecord {
				t.Errorf("the commit %d became %d (%s), want %d", commit, got, outcome, want)
			}
		}
	})
}

func TestAGroupOnlyMovesForward(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 60)
		r.moved(source, "g", 10)
		if got, _ := r.moved(source, "g", 20); got != 20 {
			t.Errorf("a later commit of the source became %d", got)
		}
		_, err := r.admin.CommitOffsets(t.Context(), "g", kadm.Offsets{"target": {0: {Topic: "target", At: 45}}})
		must(t, err)
		if got, outcome := r.moved(source, "g", 20); got != 45 || outcome != AlreadyPast {
			t.Errorf("a group that had gone on is at %d (%s)", got, outcome)
		}
	})
}

func TestGroupsThatCannotBeMoved(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		r.create("elsewhere", 1)
		joined := make(chan struct{})
		member, err := kgo.NewClient(append(slices.Clone(r.opts), kgo.ConsumerGroup("live"), kgo.ConsumeTopics("elsewhere"),
			kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { close(joined) }))...)
		must(t, err)
		defer member.Close()
		<-joined
		r.groups = fakeGroups{groupAt("live", 7), groupAt("idle", 7)}
		result, err := r.runAll([]config{r.job(source)}, r.groups, func(*exchange) {})
		wantError(t, err, `"live" has live members`)
		if r.want(source.records); result.Commits[0].Outcome != NotMoved || result.Commits[1].Target != 7 {
			t.Errorf("got %+v", result.Commits)
		}

		r.deleteTarget()
		r.groups = r.groups[1:]
		wantError(t, r.copy(source.at(3, func() error { r.produce(0, "theirs"); return nil })), "others wrote to it during the copy")
	})
}

func TestOneTopicsFailureStopsNoOther(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(2, 10)
		var jobs []config
		for i := range 2 * topicsAtOnce {
			jobs = append(jobs, r.job(source))
			jobs[i].Topic, jobs[i].Settings.Topic = fmt.Sprint("t", i), fmt.Sprint("s", i)
		}
		r.create("t0", 1)
		jobs[1].Source = source.at(3, func() error { return errors.New("damaged") })
		result, err := r.runAll(jobs, nil, func(*exchange) {})
		wantError(t, err, "topic s0: t0 has 1 partitions", "topic s1: damaged")
		for _, topic := range result.Topics[2:] {
			if r.compare(polltest.Oracle(t, r.opts, topic.Target, false), source.records); topic.Err != nil || !topic.Partitions[1].Finished {
				t.Errorf("got %+v", topic)
			}
		}
		if p := result.Topics[1].Partitions[0]; result.Topics[0].Partitions != nil || p.Finished || p.Records != 4 {
			t.Errorf("got %+v", result.Topics[:2])
		}
	})
}

func (r *rig) keeping(source *fakeSource) config {
	job := r.job(source)
	job.KeepOffsets = true
	return job
}

func TestNoConsumerIsGivenPadding(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 500).without(func(offset int64) bool { return offset < 490 })
		source.start = 490
		r.create("target", 1, "max.message.bytes=600")
		wantError(t, r.runWith(r.keeping(source), onBatch(3, killAfter)), "killed")
		waiting, err := kgo.NewClient(append(slices.Clone(r.opts), kgo.ConsumeTopics("target"))...)
		must(t, err)
		defer waiting.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if n, end := waiting.PollFetches(ctx).NumRecords(), r.kafka.PartitionInfo("target", 0).HighWatermark; n > 0 || end == 0 {
			t.Fatalf("a consumer got %d records from %d offsets of padding", n, end)
		}
		must(t, r.copy(source)) // which keeps them too
		got := polltest.Take(t, waiting, 10)
		if r.compare(got, source.records); got[0][0].Offset != 490 || r.kafka.PartitionInfo("target", 0).LogStartOffset != 490 {
			t.Errorf("the first record has offset %d", got[0][0].Offset)
		}
		if !strings.Contains(r.log.String(), "padded with 490 of them") {
			t.Error(r.log.String())
		}
	})
}

func TestOffsetsThatCannotBeKept(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(2, 20)
		gapped := *source
		gapped.records = polltest.Records{0: source.without(func(offset int64) bool { return offset == 12 }).records[0], 1: source.records[1]}
		if wantError(t, r.run(r.keeping(&gapped)), "source-0 has no record at offset 12"); r.kafka.TopicInfo("target") != nil {
			t.Error("the target was created")
		}

		// A gap that the first run did not see stops its partition alone.
		wantError(t, r.runWith(r.keeping(source), onBatch(1, killBefore)), "killed")
		wantError(t, r.run(r.keeping(gapped.at(9, func() error { return nil }))), "source-0 has no record at offset 12")
		r.want(polltest.Records{0: source.records[0][:10], 1: source.records[1]})

		r.produce(0, "theirs")
		wantError(t, r.run(r.keeping(source)), "target-0 is at offset 11 where the copy is at 10")

		r.deleteTarget()
		r.create("target", 2, "compression.type=zstd")
		source.start = 5
		wantError(t, r.run(r.keeping(source)), "compression.type=producer")
		r.want(nil)
	})
}
