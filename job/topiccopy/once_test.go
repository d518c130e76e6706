package topiccopy

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/polltest"
)

func TestALostAnswerIsLookedUpBeforeTheBatchIsSentAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(2, 10)
		must(t, r.runWith(r.job(source), onBatch(1, func(e *exchange) { e.answerLost, e.answered = true, r.aliases.forget })))
		r.want(source.records)
	})
}

// The first run is paused while an answer is on its way. It wakes once a second run has
// finished, and the broker has forgotten the producer.
func TestAPausedRunSendsNothingWhenItWakes(t *testing.T) {
	for name, pauseAt := range map[string]func(func(*exchange)) func(*exchange){
		"a commit": func(pause func(*exchange)) func(*exchange) { return on(kmsg.EndTxn, 3, pause) },
		"a batch":  func(pause func(*exchange)) func(*exchange) { return onBatch(1, pause) },
		"a new connection": func(pause func(*exchange)) func(*exchange) {
			var commits atomic.Int32
			return onNth(1, func(e *exchange) bool {
				if e.key == kmsg.EndTxn {
					commits.Add(1)
				}
				return e.key == kmsg.ApiVersions && commits.Load() == 3
			}, pause)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				source := newSource(1, 200)
				r.create("target", 1, "max.message.bytes=600")
				err := r.runWith(r.job(source), pauseAt(func(e *exchange) {
					e.answered = func() { must(t, r.copy(source)); r.aliases.forget() }
				}))
				wantError(t, err, "fenced")
				r.want(source.records)
			})
		})
	}
}

// Neither run is paused, so the first goes on sending until its lease ends.
func TestANewRunWaitsForTheLeaseOfTheOld(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 400)
		r.create("target", 1, "max.message.bytes=600")
		slow := func(e *exchange) {
			if e.hasBatch() {
				time.Sleep(400 * time.Millisecond)
				r.aliases.forget()
			}
		}
		first := make(chan error)
		go func() { first <- r.runWith(r.job(source), slow) }()
		time.Sleep(time.Second)
		must(t, r.runWith(r.job(source), slow))
		wantError(t, <-first, "fenced")
		r.want(source.records)
	})
}

// killInFlight kills a run as it sends its first batch, which arrives when deliver is called.
func (r *rig) killInFlight(job config) (deliver func()) {
	release, delivered := make(chan struct{}), make(chan struct{})
	wantError(r.t, r.runWith(job, onBatch(1, func(e *exchange) {
		e.answered = func() { close(delivered) }
		e.kill()
		<-release
	})), "killed")
	return func() { close(release); <-delivered }
}

func TestALateBatchOfAKilledRunCounts(t *testing.T) {
	for _, name := range []string{"the same batch", "a shorter batch", "as many records of a compacted source"} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				source := newSource(1, 10)
				first, second := source, *source
				if name != "the same batch" {
					first = source.at(4, func() error { return nil })
				}
				if strings.Contains(name, "compacted") {
					second.records = polltest.Records{0: source.records[0][2:]}
					second = *second.at(6, func() error { return nil })
				}
				deliver := r.killInFlight(r.job(first))
				must(t, r.runWith(r.job(&second), onBatch(1, func(*exchange) { deliver() })))
				r.want(source.records)
			})
		})
	}
}

// No client can stop this request, so the most that the copy can do is not to succeed.
func TestARepeatAfterTheBrokerHasForgottenIsReported(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		deliver := r.killInFlight(r.job(source))
		wantError(t, r.copy(source.at(3, func() error {
			r.aliases.forget()
			deliver()
			r.aliases.forget()
			return nil
		})), "offsets 4 to 13 of target-0 repeat")
		wantError(t, r.copy(source), "offsets 4 to 13 of target-0 repeat")
	})
}

func TestABatchThatTheFollowersLackIsWaitedFor(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		wantError(t, r.runWith(r.job(source), onBatch(1, killAfter)), "killed")
		r.aliases.forget()
		id, replicated := r.kafka.TopicInfo("target").TopicID, time.Now().Add(20*time.Second)
		r.kafka.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
			r.kafka.KeepControl()
			resp, hide := req.ResponseKind(), false
			switch req := req.(type) { // the high watermark is still 0
			case *kmsg.ListOffsetsRequest:
				resp.(*kmsg.ListOffsetsResponse).Topics = []kmsg.ListOffsetsResponseTopic{{Topic: "target", Partitions: make([]kmsg.ListOffsetsResponseTopicPartition, 1)}}
				hide = req.Topics[0].Topic == "target"
			case *kmsg.FetchRequest:
				resp.(*kmsg.FetchResponse).Topics = []kmsg.FetchResponseTopic{{TopicID: id, Partitions: make([]kmsg.FetchResponseTopicPartition, 1)}}
				hide = len(req.Topics) > 0 && req.Topics[0].TopicID == id
			}
			return resp, nil, hide && time.Now().Before(replicated)
		})
		must(t, r.copy(source))
		time.Sleep(time.Until(replicated))
		r.want(source.records)
	})
}

func TestATrimmedTarget(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		killAndTrim := func(job config, others int) {
			wantError(t, r.runWith(job, onBatch(1, killAfter)), "killed")
			for range others {
				r.produce(0, "k")
			}
			must(t, r.kafka.DeleteRecords("target", 0, r.kafka.PartitionInfo("target", 0).HighWatermark))
			r.aliases.forget()
		}
		job := r.job(source.at(3, func() error { return nil }))
		killAndTrim(job, 0)
		must(t, r.run(job))
		r.compare(r.read(), polltest.Records{0: source.records[0][4:]})

		// Where others write too, the deleted offsets could have been theirs.
		job.Append = "shared"
		killAndTrim(job, 1)
		wantError(t, r.run(job), "offsets 10 to 14 of target-0 have been deleted", "offsets 0 to 3 of the source", "job.Source.AllowLoss")
		job.AllowLoss = true
		must(t, r.run(job))
		r.compare(r.read(), polltest.Records{0: source.records[0][4:]})
	})
}

func TestAllowLossPassesNoMoreThanWasDeleted(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10).with(func(r *kgo.Record) bool { return r.Offset%2 == 1 }, nil)
		job := r.job(source)
		job.Append, job.AllowLoss = "shared", true
		wantError(t, r.runWith(job, onBatch(1, killAfter)), "killed")
		r.produce(0, "k")
		must(t, r.kafka.DeleteRecords("target", 0, 3))
		r.aliases.forget()
		must(t, r.run(job))
		r.compare(r.read(), polltest.Records{0: source.records[0][2:]})
	})
}

func TestATrimmedBatchOfARivalCounts(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		deliver := r.killInFlight(r.job(source))
		inThree := source.with(func(r *kgo.Record) bool { return r.Offset == 3 || r.Offset == 7 }, nil)
		wantError(t, r.runWith(r.job(inThree), onBatch(1, killBefore)), "killed")
		deliver()
		must(t, r.kafka.DeleteRecords("target", 0, 10))
		r.aliases.forget()
		must(t, r.copy(source))
		if end := r.kafka.PartitionInfo("target", 0).HighWatermark; end != 10 {
			t.Errorf("the target ends at offset %d", end)
		}
	})
}

func TestACompactedTarget(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 200)
		r.create("target", 1, "cleanup.policy=compact", "max.message.bytes=600")
		wantError(t, r.runWith(r.job(source), onBatch(3, killAfter)), "killed")
		r.kafka.Compact()
		r.aliases.forget()
		left := r.read()[0]
		if len(left) == 0 || left[0].Offset == 0 {
			t.Fatalf("compaction left %d records", len(left))
		}
		must(t, r.copy(source))
		r.compare(r.read(), polltest.Records{0: source.records[0][left[0].Offset:]})
	})
}

func TestOnlyADoubtNeedsPermissionToRead(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		r.create("target", 1)
		denial := r.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: "target", Err: kerr.TopicAuthorizationFailed, Count: -1})
		wantError(t, r.copy(source.at(3, func() error { return errors.New("interrupted") })), "interrupted")
		wantError(t, r.runWith(r.job(source), onBatch(1, killAfter)), "killed")
		wantError(t, r.copy(source), "needs Read on the topic target")
		denial.Remove()
		must(t, r.copy(source))
		r.want(source.records)
	})
}

func TestATargetThatHasLostRecordsEndsTheCopy(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(1, 10)
		wantError(t, r.copy(source.at(3, func() error { return errors.New("interrupted") })), "interrupted")
		r.editProgress(`"target_offset":4`, `"target_offset":5`) // since kfake cannot truncate
		wantError(t, r.copy(source), "has gone back from offset 5 to 4")
	})
}

// editProgress replaces some text of the latest progress.
func (r *rig) editProgress(old, replacement string) {
	stored := polltest.Oracle(r.t, r.opts, ProgressTopic, true)[0]
	last := stored[len(stored)-1]
	client, err := kgo.NewClient(r.opts...)
	must(r.t, err)
	defer client.Close()
	edited := strings.Replace(string(last.Value), old, replacement, 1)
	must(r.t, client.ProduceSync(r.t.Context(), &kgo.Record{Topic: ProgressTopic, Key: slices.Clone(last.Key), Value: []byte(edited)}).FirstErr())
}

// A broker that has forgotten the producer would take a batch that followed one which it had refused.
func TestALaneStopsAtARefusedBatch(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		source := newSource(6, 2000)
		r.create("target", 6, "max.message.bytes=600")
		var batches, inFlight, mostInFlight atomic.Int32
		must(t, r.runWith(r.job(source), func(e *exchange) {
			if !e.hasBatch() {
				return
			}
			if r.aliases.forget(); batches.Add(1)%20 == 0 {
				r.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "target", Err: kerr.NotEnoughReplicas})
			}
			if n := inFlight.Add(1); n > mostInFlight.Load() {
				mostInFlight.Store(n)
			}
			time.Sleep(time.Millisecond)
			inFlight.Add(-1)
		}))
		if r.want(source.records); mostInFlight.Load() < 2 {
			t.Error("the leader never had two requests at once")
		}
	})
}

// Each record is a batch, and a round has 1,000.
func TestARoundThatWasAnnouncedEarlyIsResumed(t *testing.T) {
	kills := []int{1100, 900, 2100}
	if testing.Short() { // under the race detector
		kills = kills[:1]
	}
	for _, killAt := range kills {
		inRig(t, func(t *testing.T, r *rig) {
			source := newSource(1, 2500).with(func(*kgo.Record) bool { return true }, nil)
			var batches, commits atomic.Int32
			kill := onBatch(killAt, killAfter)
			wantError(t, r.runWith(r.job(source), func(e *exchange) {
				if kill(e); e.hasBatch() {
					batches.Add(1)
					time.Sleep(time.Microsecond)
				} else if e.key == kmsg.EndTxn && batches.Load() < 900 {
					commits.Add(1)
				}
			}), "killed")
			if commits.Load() != 4 { // a job begins with two
				t.Errorf("there were %d commits by the first round's 900th batch", commits.Load())
			}
			r.aliases.forget()
			must(t, r.copy(source))
			r.want(source.records)
		})
	}
}
