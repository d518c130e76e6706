package dropin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// Autocommits, manual commits and rebalances all fall inside the loop's body.
func TestDropinRecordsLeftEarly(t *testing.T) {
	dropinEachMode(t, func(t *testing.T, name string, mode kgo.Opt) {
		for _, how := range []string{"same client", "new client", "rebalance"} {
			t.Run(how, func(t *testing.T) {
				dropinBubble(t, func(r *dropinRig) {
					l := r.fill("in", 2, 6).ledger()
					opts := []kgo.Opt{mode, dropinProtocols["eager"], polltest.ToEnd, kgo.AutoCommitInterval(100 * time.Millisecond),
						kgo.OnPartitionsRevoked(func(ctx context.Context, cl *kgo.Client, _ map[string][]int32) {
							if err := cl.CommitUncommittedOffsets(ctx); err != nil {
								r.t.Error(err)
							}
						})}
					cl := r.member(opts...)
					for !l.complete() && !r.t.Failed() {
						time.Sleep(time.Second) // so that one poll has it all
						n := 0
						for record, err := range cl.Records(polltest.Context(r.t)) {
							r.must(err)
							l.add(record)
							cl.MarkCommitRecords(record)
							if n++; n == 2 && name == "disabled" {
								r.must(cl.CommitUncommittedOffsets(r.t.Context()))
							}
							if n == 3 && how == "rebalance" {
								cl.ForceRebalance()
							}
							if time.Sleep(150 * time.Millisecond); n == 7 {
								break
							}
						}
						if how == "new client" {
							cl.Close()
							cl = r.member(opts...)
						}
					}
					l.checkOnce()
				})
			})
		}
	})
}

func TestDropinRecordsWithoutAGroup(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 1, 6)
		cl := r.ktier(kgo.ConsumeTopics("in"), dropinCommitted, consumer.PoisonBuffers())
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
		defer cancel()
		time.Sleep(time.Second)
		var got []string
		for range 2 {
			for record, err := range cl.Records(ctx) {
				if err != nil {
					got = append(got, err.Error())
					continue
				}
				if got = append(got, string(record.Value)); len(got) == 2 {
					break
				} else if len(got) == 4 {
					cl.SetOffsets(dropinOffsets{"in": {0: dropinAfter(r.want[0][1])}})
				} else if len(got) == 6 {
					cl.SetOffsets(dropinOffsets{"in": {0: dropinAfter(r.want[0][17])}})
				}
			}
		}
		r.equal("yields", fmt.Sprint(got), "[0.0 0.1 0.2 0.3 0.2 0.3 5.3 5.4 context deadline exceeded]")
	})
}

// untilDone runs a member of a bounded group to ErrDone, in its mode's way.
func (l *dropinLedger) untilDone(cl *consumer.Client, mode string) {
	for record, err := range cl.Records(polltest.Context(l.t)) {
		if err != nil {
			l.t.Error(err)
			return
		}
		l.add(record)
		if cl.MarkCommitRecords(record); mode == "disabled" {
			_ = cl.CommitRecords(l.t.Context(), record) // a rebalance may refuse it
		}
	}
	if !l.complete() {
		l.t.Errorf("a member was done after %d of %d records", l.count(), l.want.Count())
	}
}

// trailing fills partitions that end in aborted data, and adds an empty one.
func (r *dropinRig) trailing() *dropinLedger {
	r.fill("in", 3, 5)
	_, err := r.admin.CreatePartitions(r.t.Context(), 1, "in")
	r.must(err)
	return r.ledger()
}

func TestDropinUntilInAGroup(t *testing.T) {
	tests := make(map[string]func(*dropinRig))
	for name, mode := range dropinModes {
		opts := []kgo.Opt{mode, polltest.ToEnd, kgo.AutoCommitInterval(100 * time.Millisecond)}

		// Neither may leave before both are done, so each needs the other's commits.
		tests["two members/"+name] = func(r *dropinRig) {
			l := r.trailing()
			a, b := r.member(opts...), r.member(opts...)
			polltest.Eventually(r.t, "each has two partitions", func() bool {
				return len(a.Stats().Partitions) == 2 && len(b.Stats().Partitions) == 2
			})
			var wg sync.WaitGroup
			wg.Go(func() { l.untilDone(a, name) })
			l.untilDone(b, name)
			wg.Wait()
			l.checkOnce()
			polltest.Eventually(r.t, "the commits are at the ends", func() bool {
				commits := r.commits("g")
				return len(commits) == 4 && commits[0].Offset == 30 && commits[1].Offset == 30 && commits[2].Offset == 30
			})
		}
	}
	tests["a member dies"] = func(r *dropinRig) {
		l := r.trailing()
		var dead atomic.Bool
		var conns sync.Map
		victim := r.member(polltest.ToEnd, kgo.SessionTimeout(time.Second), kgo.RequestRetries(0),
			kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
				if dead.Load() {
					return nil, errors.New("dead")
				}
				conn, err := r.Dial(ctx, network, addr)
				if err == nil {
					conns.Store(conn, conn.Close)
				}
				return conn, err
			}))
		polltest.Take(r.t, victim, 1) // and never processed
		survivor := r.member(polltest.ToEnd)
		polltest.Eventually(r.t, "the survivor has partitions", func() bool { return len(survivor.Stats().Partitions) > 0 })
		dead.Store(true)
		for _, drop := range conns.Range {
			_ = drop.(func() error)()
		}
		l.untilDone(survivor, "default")
	}
	dropinTogether(t, tests)
}

func TestDropinUntilCommitsNothingForTheCaller(t *testing.T) {
	for _, mode := range []string{"disabled", "marks"} {
		dropinBubble(t, func(r *dropinRig) {
			r.fill("in", 1, 5)
			cl := r.member(dropinModes[mode], polltest.ToEnd, kgo.AutoCommitInterval(time.Second))
			polltest.Equal(r.t, r.want, polltest.Drain(r.t, cl))
			commitThenWait := func(record *kgo.Record) string {
				r.must(cl.CommitRecords(r.t.Context(), record))
				time.Sleep(5 * time.Second)
				return fmt.Sprint(r.commits("g")[0].Offset)
			}
			r.equal("commit before the last record", commitThenWait(r.want[0][13]), "22")
			r.equal("commit after it", commitThenWait(r.want[0][14]), "30")

			cl.Close()
			var never context.Context
			if err := cl.PollFetches(never).Err(); err != nil {
				r.t.Errorf("a closed client's poll gave %v", err)
			}
			if got := polltest.Drain(r.t, r.member(polltest.ToEnd)); got.Count() > 0 {
				r.t.Errorf("a second run gave %d records", got.Count())
			}
		})
	}
}
