package dropin

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

func (r *dropinRig) session(reader remotereader.RemoteStorageReader, id string, opts ...kgo.Opt) *consumer.GroupTransactSession {
	s, err := consumer.NewGroupTransactSession(reader, r.opts(append(dropinGroup(opts...), kgo.TransactionalID(id))...)...)
	r.must(err)
	r.t.Cleanup(s.CloseAllowingRebalance)
	return s
}

func (r *dropinRig) copyOut(s *consumer.GroupTransactSession, records ...*kgo.Record) {
	for _, record := range records {
		s.Produce(context.Background(), &kgo.Record{Topic: "out", Partition: record.Partition, Value: record.Value}, func(_ *kgo.Record, err error) {
			if err != nil && err != kgo.ErrAborting { //nolint:errorlint // it is returned bare
				r.t.Error(err)
			}
		})
	}
}

// transact copies records in one transaction, and reports whether it committed.
func (r *dropinRig) transact(s *consumer.GroupTransactSession, try kgo.TransactionEndTry, records ...*kgo.Record) bool {
	if err := s.Begin(); err != nil {
		r.t.Error(err)
	}
	r.copyOut(s, records...)
	committed, err := s.End(context.Background(), try)
	if err != nil {
		r.t.Error(err)
	}
	return committed
}

func TestDropinExactlyOnceUnderChurn(t *testing.T) {
	tests := make(map[string]func(*dropinRig))
	for name, protocol := range dropinProtocols {
		tests[name] = func(r *dropinRig) {
			r.fill("in", 4, 30).must(r.Kafka().CreateTopic("out", 4, nil))
			reader := r.faultyReader()
			var copied, members atomic.Int64
			dropinChurn(r, r.want.Count(), func() int { return int(copied.Load()) }, func(ctx context.Context, assigned kgo.Opt, awaitWork func()) {
				s := r.session(reader, fmt.Sprint(members.Add(1)), protocol, assigned)
				defer s.Close()
				for ctx.Err() == nil {
					records := s.PollRecords(ctx, 1+rand.IntN(8)).Records()
					if awaitWork(); r.transact(s, rand.IntN(6) > 0, records...) {
						copied.Add(int64(len(records)))
					}
				}
			})
			r.checkCopy()
		}
	}
	dropinTogether(t, tests)
}

// kgo's session passes on one revoke, and then none until End. Here a second takes
// away partitions that have records waiting, and another member copies them.
func TestDropinRevokeThatTheSessionSwallows(t *testing.T) {
	tests := make(map[string]func(*dropinRig))
	for _, endFirst := range []bool{false, true} {
		tests[fmt.Sprint("End before the next poll=", endFirst)] = func(r *dropinRig) {
			r.fill("in", 2, 6).must(r.Kafka().CreateTopic("out", 2, nil))
			var assigns, revokes atomic.Int64
			a := r.session(r.Reader(), "a", dropinProtocols["eager"],
				kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assigns.Add(1) }),
				kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) { revokes.Add(1) }))
			loaded := func(times int64) func() bool {
				return func() bool {
					return assigns.Load() >= times && a.Client().BufferedFetchRecords() > int64(len(r.want[0])) // more than one partition has
				}
			}
			polltest.Eventually(r.t, "a has read ahead", loaded(1))
			a.Client().ForceRebalance()
			polltest.Eventually(r.t, "a has read ahead again", loaded(2))

			b := r.session(r.Reader(), "b", dropinProtocols["eager"])
			copyOne := func(s *consumer.GroupTransactSession, not int32) (partition int32) {
				for n := 0; n < len(r.want[0]); {
					records := s.PollRecords(polltest.Context(r.t), 7).Records()
					if partition = records[0].Partition; partition == not || records[len(records)-1].Partition != partition {
						r.t.Fatalf("a poll gave partition %d, which the other member has", partition)
					}
					if r.transact(s, kgo.TryCommit, records...) {
						n += len(records)
					}
				}
				return partition
			}
			taken := copyOne(b, -1)
			if revokes.Load() != 1 {
				r.t.Fatalf("%d revokes were passed on: franz-go has changed, and dropSilentlyRevoked may no longer be needed", revokes.Load())
			}
			if endFirst && r.transact(a, kgo.TryCommit) {
				r.t.Error("a transaction committed across a revoke")
			}
			copyOne(a, taken)
			r.checkCopy()
		}
	}
	dropinTogether(t, tests)
}

func TestDropinAbortRewinds(t *testing.T) {
	for name, rejoin := range map[string]bool{"one session": false, "a session for each commit": true} {
		t.Run(name, func(t *testing.T) {
			dropinBubble(t, func(r *dropinRig) {
				r.fill("in", 1, 6).must(r.Kafka().CreateTopic("out", 1, nil))
				s := r.session(r.Reader(), "a")
				for from := 0; from < 20; from += 5 {
					for _, try := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryAbort, kgo.TryCommit} {
						got := polltest.Take(r.t, s, 5)
						polltest.Equal(r.t, polltest.Records{0: r.want[0][from : from+5]}, got)
						r.equal("committed", fmt.Sprint(r.transact(s, try, got[0]...)), fmt.Sprint(try))
					}
					r.equal("commit", fmt.Sprint(r.commits("g")[0]), fmt.Sprint(dropinAfter(r.want[0][from+4])))
					if rejoin {
						s.Close()
						s = r.session(r.Reader(), "a")
					}
				}
				r.checkCopy()
			})
		})
	}
}

func TestDropinTransactionsInsideRecords(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 2, 6).must(r.Kafka().CreateTopic("out", 2, nil))
		s, n := r.session(r.Reader(), "a", polltest.ToEnd), 0
		for record, err := range s.Client().Records(polltest.Context(r.t)) {
			r.must(err)
			n++
			r.transact(s, n%4 != 1, record)
		}
		r.checkCopy()
	})
}

// checkCopy fails unless "out" holds each committed record of "in" once, in order.
func (r *dropinRig) checkCopy() {
	r.t.Helper()
	values := func(records polltest.Records) string {
		all := make(map[int32][]string)
		for partition := range records {
			for _, record := range records[partition] {
				all[partition] = append(all[partition], string(record.Value))
			}
		}
		return fmt.Sprint(all)
	}
	r.equal("the copy", values(polltest.Oracle(r.t, r.ClientOpts(), "out", true)), values(r.want))
}
