package consumer_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

func (w *world) newPlan(shards int, opts ...kgo.Opt) (consumer.Plan, error) {
	return consumer.NewPlan(w.Context(), w.reader(), shards, append(w.ClientOpts(), opts...)...)
}

func (w *world) planTopic(shards int, opts ...kgo.Opt) consumer.Plan {
	w.Helper()
	plan, err := w.newPlan(shards, append(opts, kgo.ConsumeTopics(worldTopic))...)
	w.must(err)
	if len(plan.Shards) != shards {
		w.Fatalf("got %d shards, want %d", len(plan.Shards), shards)
	}
	return plan
}

func (w *world) readShards(plan consumer.Plan, opts ...kgo.Opt) (parts []polltest.Records) {
	w.Helper()
	for _, shard := range plan.Shards {
		cl := w.clientOver(w.reader(), append(opts, consumer.ConsumeRanges(shard.Ranges...))...)
		parts = append(parts, polltest.Drain(w.T, cl))
		cl.Close()
	}
	return parts
}

func TestShardsAreTheTopicOnce(t *testing.T) {
	for name, opts := range map[string]embedded.Options{
		"metadata": {},
		"listing":  {Metadata: embedded.MetadataAbsent},
		"KIP-1248": {Metadata: embedded.MetadataAbsent, KIP1248: embedded.KIP1248On},
	} {
		for _, committed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/committed=%v", name, committed), func(t *testing.T) {
				inWorld(t, opts, 3, func(w *world) {
					// Transactions span segments, shards and the end of the tier.
					for _, p := range w.topic.Partitions()[:2] {
						for round := range 3 {
							w.write(p, 1, 3)
							w.write(p, 2, 2)
							w.upload(p, embedded.UploadOptions{})
							w.write(p, 1, 2)
							w.write(p, 0, 1)
							w.end(p, 1, round == 1)
							w.end(p, 2, round != 1)
						}
					}
					w.write(w.topic.Partition(2), 0, 1)
					isolation := polltest.Isolation(committed)
					want := w.oracle(committed)
					var plans []consumer.Plan
					for _, shards := range []int{1, 2, 7} {
						plans = append(plans, w.planTopic(shards, isolation))
					}
					w.wantNoTieredBytes()

					w.fill(1)
					for _, plan := range plans {
						polltest.Equal(w.T, want, joined(w.readShards(plan, isolation)...))
					}
					w.wantNoTieredBytes()
				})
			})
		}
	}
}

func TestShardsHaveAboutEqualBytes(t *testing.T) {
	inWorld(t, embedded.Options{}, 4, func(w *world) {
		write := func(p *embedded.Partition, batches, size int) {
			for range batches {
				b := batchtest.Batch{BaseOffset: p.State().End}
				for range batchRecords {
					b.Records = append(b.Records, batchtest.Record{Value: make([]byte, size)})
				}
				w.must(p.Append(b.Bytes()))
			}
		}
		// One huge segment and a small one; a tier and its tail; only a tail; nothing.
		write(w.p, 30, 4000)
		w.upload(w.p, embedded.UploadOptions{})
		write(w.p, 40, 500)
		w.upload(w.p, embedded.UploadOptions{})
		write(w.topic.Partition(1), 10, 1000)
		w.upload(w.topic.Partition(1), embedded.UploadOptions{})
		write(w.topic.Partition(1), 30, 1000)
		write(w.topic.Partition(2), 30, 2000)

		const shards, each = 8, (1200 + 200 + 400 + 600) * 1000 / 8
		plan := w.planTopic(shards)
		for i, part := range w.readShards(plan) {
			bytes := 0.0
			for _, records := range part {
				for _, r := range records {
					bytes += float64(len(r.Value))
				}
			}
			if estimate := float64(plan.Shards[i].Bytes); math.Abs(bytes/each-1) > 0.05 || math.Abs(estimate/bytes-1) > 0.05 {
				w.Errorf("shard %d has %.0f bytes, estimated at %.0f; want about %d", i, bytes, estimate, each)
			}
			for _, r := range plan.Shards[i].Ranges {
				if r.TopicID != w.topic.ID() {
					w.Errorf("shard %d is for topic ID %s", i, r.TopicID)
				}
			}
		}
	})
}

func TestPlanBounds(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(3)
		w.must(w.p.SetLogStart(20))
		all, at := w.oracle(false), kgo.NewOffset()
		for _, tc := range []struct {
			start, end  kgo.Offset
			shards      int
			from, until int64
		}{
			{at.At(20), at.At(1000), 3, 20, 320},
			{at.AfterMilli(timeOf(55)), at.AfterMilli(timeOf(215)), 3, 55, 215},
			{at.At(305), at.AtEnd(), 2, 305, 320},
			{at.At(98), at.At(101), 10, 98, 101},
			{at.AtEnd(), at.AtEnd(), 2, 0, 0},
		} {
			plan := w.planTopic(tc.shards, kgo.ConsumeStartOffset(tc.start), consumer.Until(tc.end))
			polltest.Equal(w.T, between(all, tc.from, tc.until), joined(w.readShards(plan)...))
		}
		w.wantNoTieredBytes()
	})
}

func TestPlanStopsAtTheLastStableOffset(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(1)
		stable := w.p.State().End
		w.write(w.p, 1, 1)
		if until := *w.planTopic(1, readCommitted).Shards[0].Ranges[0].Until; until != stable {
			w.Errorf("the plan ends at %d, want %d", until, stable)
		}
	})
}

func TestPlanWithNoBrokerKeepsAHole(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(3)
		w.must(w.p.DeleteSegment(w.p.Segments()[1].ID))
		plan := w.planTopic(2, consumer.NoBroker())
		first, second := plan.Shards[0].Ranges[0], plan.Shards[1].Ranges[0]
		if first.From != 0 || *first.Until != second.From || *second.Until != 300 || second.From < 100 || second.From > 200 {
			w.Errorf("the shards are %d to %d and %d to %d", first.From, *first.Until, second.From, *second.Until)
		}
	})
}

func TestPlanRefusals(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(2)
		w.failKeys("", memstore.Fault{Err: remotereader.ErrDenied})
		topic := kgo.ConsumeTopics(worldTopic)
		for _, tc := range []struct {
			want   string
			shards int
			opts   []kgo.Opt
		}{
			{"not 0", 0, []kgo.Opt{topic}},
			{"not 100001", 100_001, []kgo.Opt{topic}},
			{"needs kgo.ConsumeTopics", 1, nil},
			{"kgo.ConsumerGroup", 1, []kgo.Opt{topic, kgo.ConsumerGroup("g")}},
			{"UNKNOWN_TOPIC", 1, []kgo.Opt{kgo.ConsumeTopics("evnets")}},
			{"no partition 4", 1, []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{worldTopic: {4: kgo.NewOffset()}})}},
			{"AtCommitted", 1, []kgo.Opt{topic, kgo.ConsumeStartOffset(kgo.NewOffset().AtCommitted())}},
			{"access denied", 1, []kgo.Opt{topic, kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(timeOf(55)))}},
		} {
			if _, err := w.newPlan(tc.shards, tc.opts...); err == nil || !strings.Contains(err.Error(), tc.want) {
				w.Errorf("got %v, want an error with %q", err, tc.want)
			}
		}
		w.wantNoTieredBytes()
	})
}

// To ask for a location is to fetch a tiered offset, which a broker may answer with records.
func TestAPlanAsksForNoLocation(t *testing.T) {
	for _, mode := range []embedded.KIP1248Mode{embedded.KIP1248On, embedded.KIP1248RecordsAnyway} {
		inWorld(t, embedded.Options{KIP1248: mode}, 1, func(w *world) {
			w.fill(3)
			w.ResetStats()
			w.planTopic(2)
			if s := w.Stats(); s.Locations > 0 || s.RemoteFetches > 0 {
				t.Errorf("mode %d: %d locations and %d remote fetches", mode, s.Locations, s.RemoteFetches)
			}
			w.wantNoTieredBytes()
		})
	}
}
