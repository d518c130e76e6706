package dropin

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// dropinEmbedded returns the client that callbacks are given.
func dropinEmbedded(cl dropinClient) *kgo.Client {
	if ours, ok := cl.(*consumer.Client); ok {
		return ours.Client
	}
	return cl.(*kgo.Client)
}

// Autocommit ticks during a slow callback, while the last poll is being processed.
func TestDropinSlowCallbackCommitsNoUnprocessedRecord(t *testing.T) {
	ends := map[string]func(*dropinRig, dropinClient){
		"rebalance": func(_ *dropinRig, cl dropinClient) { cl.ForceRebalance() },
		"purge":     func(_ *dropinRig, cl dropinClient) { cl.PurgeTopicsFromConsuming("in") },
		"leave":     func(_ *dropinRig, cl dropinClient) { cl.LeaveGroup() },
		"loss": func(r *dropinRig, _ dropinClient) {
			r.Kafka().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, TopLevel: true, Err: kerr.IllegalGeneration})
		},
	}
	dropinEachMode(t, func(t *testing.T, name string, mode kgo.Opt) {
		for how, end := range ends {
			t.Run(how, func(t *testing.T) {
				notes := dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
					r.fill("in", 1, 6)
					var first atomic.Bool
					slow := func(context.Context, *kgo.Client, map[string][]int32) {
						if !first.Swap(true) {
							time.Sleep(20 * time.Second)
						}
					}
					cl := open(dropinGroup(mode, dropinProtocols["eager"], kgo.OnPartitionsRevoked(slow), kgo.OnPartitionsLost(slow))...)
					cl.MarkCommitRecords(dropinTake(r, cl, 3))
					polltest.Take(r.t, cl, 1)
					end(r, cl)
					time.Sleep(30 * time.Second)
					note("group %v", r.commits("g"))
				})
				if name == "default" && how != "leave" {
					dropinContains(t, notes, "group map[0:{0 3}]")
				}
			})
		}
	})
}

func TestDropinEmbeddedClientCommitsTheLastPoll(t *testing.T) {
	for _, mode := range []string{"default", "greedy", "disabled"} {
		dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
			r.fill("in", 1, 6)
			commit := func(ctx context.Context, cl *kgo.Client, _ map[string][]int32) {
				if err := cl.CommitUncommittedOffsets(ctx); err != nil {
					r.t.Error(err)
				}
			}
			cl := open(dropinGroup(dropinModes[mode], kgo.OnPartitionsRevoked(commit))...)
			dropinTake(r, cl, 2)
			commit(r.t.Context(), dropinEmbedded(cl), nil)
			time.Sleep(time.Minute)
			note("between polls: %v", r.commits("g"))

			dropinTake(r, cl, 2)
			cl.ForceRebalance() // cooperative, so the partition stays
			time.Sleep(time.Minute)
			note("in a revoke: %v", r.commits("g"))
		}), "between polls: map[0:{0 2}]", "in a revoke: map[0:{0 4}]")
	}
}

func TestDropinSeekInARevokeIsWhatAutocommitCommits(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		var first atomic.Bool
		cl := open(dropinGroup(dropinProtocols["eager"], kgo.OnPartitionsRevoked(func(_ context.Context, cl *kgo.Client, _ map[string][]int32) {
			if !first.Swap(true) {
				cl.SetOffsets(dropinAt(1))
				time.Sleep(20 * time.Second)
			}
		}))...)
		dropinTake(r, cl, 4)
		cl.ForceRebalance()
		time.Sleep(30 * time.Second)
		note("group %v", r.commits("g"))
	}), "group map[0:{0 1}]")
}

func TestDropinEmbeddedSeekRepeatsTheLastPoll(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		cl := open(dropinGroup()...)
		last := dropinTake(r, cl, 3)
		dropinEmbedded(cl).SetOffsets(dropinAt(last.Offset))
		note("next is %d", polltest.Take(r.t, cl, 1)[0][0].Offset)
	}), "next is 2")
}

func TestDropinMarkAheadIsNotAnUncommittedOffset(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		cl := open(dropinGroup(kgo.AutoCommitMarks(), kgo.OnPartitionsRevoked(func(ctx context.Context, cl *kgo.Client, _ map[string][]int32) {
			note("marked %v, %v", cl.MarkedOffsets(), cl.CommitUncommittedOffsets(ctx))
		}))...)
		dropinTake(r, cl, 3)
		cl.MarkCommitOffsets(dropinAt(15))
		cl.Close()
		note("group %v", r.commits("g"))
	}), "marked map[in:map[0:{0 15}]]", "group map[0:{0 3}]")
}

func TestDropinAutocommitLeavesTheStartAlone(t *testing.T) {
	for _, mode := range []string{"default", "marks"} {
		dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
			r.fill("in", 1, 6)
			cl := open(dropinGroup(dropinModes[mode], kgo.ConsumeStartOffset(kgo.NewOffset().At(13)))...)
			polltest.Take(r.t, cl, 1)
			time.Sleep(time.Minute)
			note("group %v", r.commits("g"))
		}), "group map[]")
	}
}

func TestDropinTransactionCommitsOnlyWhatWasPolled(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 2, 3).must(r.Kafka().CreateTopic("out", 2, nil))
		s := r.session(r.Reader(), "a", kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))
		time.Sleep(time.Second)
		r.produce("in", 1, "new")
		r.must(s.Begin())
		r.copyOut(s, polltest.Take(r.t, s, 1)[1]...)
		var seen []int32
		committed, err := s.End(kgo.PreTxnCommitFnContext(r.t.Context(), func(req *kmsg.TxnOffsetCommitRequest) error {
			for _, p := range req.Topics[0].Partitions {
				seen = append(seen, p.Partition)
			}
			return nil
		}), kgo.TryCommit)
		r.must(err)
		r.equal("committed, what the user's function saw, and the group", fmt.Sprint(committed, seen, r.commits("g")), "true [1] map[1:{1 19}]")
	})
}

func TestDropinAutocommitCallsTheClientsPreCommitFn(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		cl := open(dropinGroup(kgo.WithContext(kgo.PreCommitFnContext(context.Background(), func(req *kmsg.OffsetCommitRequest) error {
			note("about to commit %d", req.Topics[0].Partitions[0].Offset)
			return nil
		})))...)
		dropinTake(r, cl, 3)
		time.Sleep(time.Minute)
	}), "about to commit 2")
}

// A tick falls while the program's own commit is in flight, and waits behind it.
func TestDropinAutocommitDoesNotUndoACommitInFlight(t *testing.T) {
	dropinContains(t, dropinCompare(t, func(r *dropinRig, open dropinOpen, note dropinNote) {
		r.fill("in", 1, 6)
		cl := open(dropinGroup()...)
		last := dropinTake(r, cl, 3)
		slowly := kgo.PreCommitFnContext(r.t.Context(), func(*kmsg.OffsetCommitRequest) error {
			time.Sleep(7 * time.Second)
			return nil
		})
		dropinEmbedded(cl).CommitOffsets(slowly, dropinOffsets{"in": {0: dropinAfter(last)}}, nil)
		time.Sleep(8 * time.Second)
		note("group %v", r.commits("g"))
	}), "group map[0:{0 3}]")
}
