package dropin

import (
	"context"
	"fmt"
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

// dropinTake polls n records, the last one alone.
func dropinTake(r *dropinRig, cl dropinClient, n int) *kgo.Record {
	polltest.Take(r.t, cl, n-1)
	return polltest.Take(r.t, cl, 1)[0][0]
}

func dropinEachMode(t *testing.T, test func(t *testing.T, name string, mode kgo.Opt)) {
	for name, mode := range dropinModes {
		t.Run(name, func(t *testing.T) { test(t, name, mode) })
	}
}

func TestDropinSeekFromCallbacks(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, _ string, mode kgo.Opt) {
		dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
			r.fill("in", 1, 9)
			var to atomic.Int64
			var given atomic.Pointer[kgo.Client]
			seek := func(cl *kgo.Client) { cl.SetOffsets(dropinOffsets{"in": {0: {Epoch: -1, Offset: to.Load()}}}) }
			to.Store(14)
			cl := open(dropinGroup(mode, kgo.OnPartitionsAssigned(func(_ context.Context, cl *kgo.Client, _ map[string][]int32) {
				given.Store(cl)
				seek(cl)
			}))...)
			note("on assignment: %d", dropinTake(r, cl, 3).Offset)

			to.Store(2) // the callback runs again, though the partition stays
			cl.ForceRebalance()
			time.Sleep(time.Second)
			note("while owned: %d", dropinTake(r, cl, 2).Offset)

			dropinQuiet(cl, time.Second)
			to.Store(48)
			time.AfterFunc(time.Second, func() { seek(given.Load()) })
			note("during a poll: %d", dropinTake(r, cl, 2).Offset)
			cl.Close()
			note("%v", r.commits("g"))
		}), "on assignment: 16", "while owned: 3", "during a poll: 49")
	})
}

func TestDropinCommitFromCallbacks(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, name string, mode kgo.Opt) {
		for _, outer := range []bool{false, true} {
			dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
				r.fill("in", 1, 9)
				var cl dropinClient
				var given atomic.Pointer[kgo.Client]
				cl = open(dropinGroup(mode,
					kgo.OnPartitionsAssigned(func(_ context.Context, cl *kgo.Client, _ map[string][]int32) { given.Store(cl) }),
					kgo.OnPartitionsRevoked(func(ctx context.Context, inner *kgo.Client, revoked map[string][]int32) {
						var through dropinClient = inner
						if outer {
							through = cl
						}
						note("%v: %v %v", revoked, through.UncommittedOffsets(), through.CommitUncommittedOffsets(ctx))
					}))...)
				last := dropinTake(r, cl, 8)
				if !outer && name == "marks" { // the callback's client knows only of marks
					given.Load().MarkCommitRecords(last)
				}
				cl.Close()
				note("%v", r.commits("g"))
			}), "\nmap[0:{0 15}]")
		}
	})
}

func TestDropinCloseKeepsACommitAheadOfThePoll(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, _ string, mode kgo.Opt) {
		dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
			r.fill("in", 1, 9)
			for _, ahead := range []int64{0, 20} {
				cl := open(dropinGroup(mode)...)
				commit := dropinAfter(dropinTake(r, cl, 3))
				commit.Offset += ahead
				cl.CommitOffsetsSync(r.t.Context(), dropinOffsets{"in": {0: commit}}, nil)
				cl.Close()
				note("%v", r.commits("g"))
			}
		}), "{0 3}", "{0 33}")
	})
}

func TestDropinNothingPolledCommitsNothing(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, _ string, mode kgo.Opt) {
		dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
			r.fill("in", 2, 3)
			cl := open(dropinGroup(mode, kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.AutoCommitInterval(time.Second))...)
			note("%q %v", dropinQuiet(cl, 3*time.Second), cl.CommitUncommittedOffsets(r.t.Context()))
			cl.Close()
			note("group %v", r.commits("g"))
		}), "group map[]")
	})
}

func TestDropinAdjustFetchOffsets(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 3, 6)
		for range 2 {
			var failed atomic.Bool
			cl := open(dropinGroup(
				kgo.OnOffsetsFetched(func(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
					note("fetched %d partitions", len(resp.Groups[0].Topics[0].Partitions))
					return nil
				}),
				kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
					if !failed.Swap(true) {
						return nil, kerr.PolicyViolation
					}
					note("given %v", offsets)
					offsets["in"][0] = kgo.NewOffset().At(13)
					delete(offsets["in"], 1)
					return offsets, nil
				}))...)
			note("%s", dropinQuiet(cl, 3*time.Second))
			note("%v %v", cl.CommittedOffsets(), cl.UncommittedOffsets())
			cl.Close()
			note("%v", r.commits("g"))
		}
	}), "in-0[13@", "POLICY_VIOLATION", "2:{35 e1")
}

func TestDropinLostPartitions(t *testing.T) {
	for name, protocol := range dropinProtocols {
		t.Run(name, func(t *testing.T) {
			dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
				r.fill("in", 1, 6)
				cl := open(dropinGroup(protocol, kgo.AutoCommitInterval(time.Hour),
					kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { note("lost %v", lost) }))...)
				r.must(cl.CommitRecords(r.t.Context(), dropinTake(r, cl, 3)))
				dropinTake(r, cl, 6)
				fault := kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, TopLevel: true, Err: kerr.IllegalGeneration}
				if name == "KIP-848" {
					fault.Keys, fault.Err = []kmsg.Key{kmsg.ConsumerGroupHeartbeat}, kerr.FencedMemberEpoch
				}
				r.Kafka().Fault(fault)
				time.Sleep(3 * time.Second)
				note("%v, then %s", r.commits("g"), dropinQuiet(cl, time.Second))
			}), "lost map[in:[0]]", "map[0:{0 3}], then", "in-0[3@0")
		})
	}
}

func TestDropinBlockRebalanceOnPoll(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		var revokes, blocked atomic.Int64
		cl := open(dropinGroup(dropinProtocols["eager"], kgo.BlockRebalanceOnPoll(), kgo.DisableAutoCommit(),
			kgo.OnPartitionsCallbackBlocked(func(context.Context, *kgo.Client) { blocked.Add(1) }),
			kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) { revokes.Add(1) }))...)
		rebalance := func(when string) {
			cl.ForceRebalance()
			time.Sleep(time.Second)
			note("%s: %d revokes", when, revokes.Load())
		}
		dropinTake(r, cl, 2)
		rebalance("after a poll")
		note("blocked %v, and polls go on at %d", blocked.Load() > 0, dropinTake(r, cl, 2).Offset)
		cl.AllowRebalance()
		time.Sleep(time.Second)
		note("allowed: %d revokes", revokes.Load())

		dropinQuiet(cl, time.Second)
		r.must(cl.CommitUncommittedOffsets(r.t.Context()))
		cl.AllowRebalance()
		var never context.Context
		note("%d", len(cl.PollFetches(never)))
		rebalance("after an empty poll")

		polled := make(chan int)
		go func() { polled <- cl.PollFetches(context.Background()).NumRecords() }()
		rebalance("during a poll")
		rebalance("during a poll that a rebalance woke")
		r.produce("in", 0, "last")
		note("%d", <-polled)
		rebalance("after that poll")
	}), "after a poll: 0", "blocked true", "allowed: 1", "woke: 4", "after that poll: 4")
}

func TestDropinStaticMembership(t *testing.T) {
	dropinTogether(t, map[string]func(*dropinRig){"restart": func(r *dropinRig) {
		l := r.fill("in", 2, 6).ledger()
		other := r.member(kgo.InstanceID("other"), dropinProtocols["eager"])
		owns := func(n int) func() bool { return func() bool { return len(other.Stats().Partitions) == n } }
		polltest.Eventually(r.t, "the first member has both partitions", owns(2))

		var before int32
		for run := range 2 {
			cl := r.member(kgo.InstanceID("restarts"), dropinProtocols["eager"])
			for _, records := range polltest.Take(r.t, cl, 10) {
				l.add(records...)
			}
			r.must(cl.CommitUncommittedOffsets(r.t.Context()))
			if run == 0 {
				before = r.Kafka().GroupInfo("g").Epoch
			}
			cl.Close()
		}
		if r.Kafka().GroupInfo("g").Epoch != before {
			r.t.Error("the restart caused a rebalance")
		}
		for _, records := range polltest.Take(r.t, other, 20) {
			l.add(records...)
		}
		l.checkOnce()
	}})
}

func TestDropinAutoCommitCallback(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		cl := open(dropinGroup(kgo.GreedyAutoCommit(), kgo.AutoCommitInterval(2*time.Second),
			kgo.AutoCommitCallback(func(_ *kgo.Client, req *kmsg.OffsetCommitRequest, _ *kmsg.OffsetCommitResponse, err error) {
				note("committed %d: %v", req.Topics[0].Partitions[0].Offset, err)
			}))...)
		dropinTake(r, cl, 2)
		time.Sleep(3 * time.Second)
		dropinTake(r, cl, 2)
		cl.Close()
	}), "committed 2: <nil>\ncommitted 4: <nil>")
}

func TestDropinRecreatedTopicHoldsUpNoOther(t *testing.T) {
	for name, protocol := range dropinProtocols {
		for _, polled := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/polled=%v", name, polled), func(t *testing.T) {
				dropinBubble(t, func(r *dropinRig) {
					r.must(r.Kafka().CreateTopic("in", 2, nil))
					r.must(r.Kafka().CreateTopic("other", 1, nil))
					if polled {
						r.produce("in", 0, "first life")
					}
					cl := r.member(protocol, kgo.ConsumeTopics("in", "other"), kgo.HeartbeatInterval(time.Second))
					dropinQuiet(cl, 3*time.Second)
					_, err := r.admin.DeleteTopics(r.t.Context(), "in")
					r.must(err)
					dropinQuiet(cl, 25*time.Second)
					r.must(r.Kafka().CreateTopic("in", 2, nil))
					r.produce("in", 0, "second life")
					cl.ForceMetadataRefresh()
					cl.ForceRebalance()
					dropinQuiet(cl, 10*time.Second)

					r.produce("other", 0, "healthy")
					got := dropinQuiet(cl, 10*time.Second)
					if dropinContains(t, got, "healthy", "UNKNOWN_TOPIC_ID"); strings.Contains(got, "second life") {
						t.Errorf("records came that the group cannot commit: %s", got)
					}
					cl.PurgeTopicsFromConsuming("in")
					dropinQuiet(cl, 3*time.Second)
					cl.AddConsumeTopics("in")
					dropinContains(t, dropinQuiet(cl, 10*time.Second), "second life")
				})
			})
		}
	}
}

func TestDropinRevokeCommitsAPurgedTopic(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, _ string, mode kgo.Opt) {
		dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
			r.fill("in", 1, 6)
			cl := open(dropinGroup(mode, kgo.AutoCommitInterval(time.Hour))...)
			cl.MarkCommitRecords(dropinTake(r, cl, 3))
			cl.PurgeTopicsFromConsuming("in")
			time.Sleep(time.Second)
			note("group %v", r.commits("g"))
		})
	})
}
