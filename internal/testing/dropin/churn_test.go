package dropin

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/remotereader"
)

// A dropinLedger counts deliveries, and checks every commit against them.
type dropinLedger struct {
	*dropinRig
	mu       sync.Mutex
	times    map[[2]int64]int // by partition and offset
	repeated int
}

func (r *dropinRig) ledger() *dropinLedger {
	l := &dropinLedger{dropinRig: r, times: make(map[[2]int64]int)}
	r.OnReply(func(_ int32, req kmsg.Request, _ kmsg.Response) {
		if commit, ok := req.(*kmsg.OffsetCommitRequest); ok {
			for _, topic := range commit.Topics {
				for _, p := range topic.Partitions {
					l.checkCommit(p.Partition, p.Offset)
				}
			}
		}
	})
	return l
}

func (l *dropinLedger) checkCommit(partition int32, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.want[partition] {
		if r.Offset < offset && l.times[[2]int64{int64(partition), r.Offset}] == 0 {
			l.t.Errorf("partition %d: a commit of %d passes %d, which was not delivered", partition, offset, r.Offset)
			return
		}
	}
}

func (l *dropinLedger) add(records ...*kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range records {
		if !slices.ContainsFunc(l.want[r.Partition], func(w *kgo.Record) bool { return w.Offset == r.Offset }) {
			l.t.Errorf("partition %d: offset %d is no committed record", r.Partition, r.Offset)
		}
		key := [2]int64{int64(r.Partition), r.Offset}
		if l.times[key]++; l.times[key] > 1 {
			l.repeated++
		}
	}
}

func (l *dropinLedger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.times)
}

func (l *dropinLedger) complete() bool { return l.count() == l.want.Count() }

func (l *dropinLedger) checkOnce() {
	l.t.Helper()
	if !l.complete() || l.repeated > 0 {
		l.t.Errorf("%d of %d records came, with %d repeats", l.count(), l.want.Count(), l.repeated)
	}
}

// faultyReader fails one request in eight, in one of three ways.
func (r *dropinRig) faultyReader() remotereader.RemoteStorageReader {
	var requests atomic.Int64
	return r.ReaderOver(memstore.Faulty(r.ReaderStore(), func(string, int64, int64) memstore.Fault {
		switch requests.Add(1) % 24 {
		case 0:
			return memstore.Fault{Err: remotereader.ErrDenied}
		case 8:
			return memstore.Fault{At: 70, Cut: true}
		case 16:
			return memstore.Fault{Delay: 30 * time.Millisecond}
		}
		return memstore.Fault{}
	}))
}

// dropinChurn keeps two or three members running. It replaces one each time that
// progress has grown by a fifth of total, until it reaches total. A member must
// call awaitWork before it takes records, which holds the work back until each
// newcomer has been assigned partitions.
func dropinChurn(r *dropinRig, total int, progress func() int, member func(ctx context.Context, assigned kgo.Opt, awaitWork func())) {
	var (
		wg    sync.WaitGroup
		stops []context.CancelFunc
		limit atomic.Int64
	)
	defer wg.Wait()
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	for round := range 5 {
		ctx, stop := context.WithCancel(ctx)
		stops = append(stops, stop)
		var joined atomic.Bool
		assigned := kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			joined.CompareAndSwap(false, len(assigned) > 0)
		})
		wg.Go(func() {
			member(ctx, assigned, func() {
				if int64(progress()) >= limit.Load() {
					time.Sleep(100 * time.Millisecond) // a trickle goes on through the rebalance
				}
			})
		})
		if round >= 2 {
			stops[round-2]()
		}
		polltest.Eventually(r.t, "the new member has partitions", joined.Load)
		limit.Store(int64(total * (round + 1) / 5))
		polltest.Eventually(r.t, "the group has moved on", func() bool { return int64(progress()) >= limit.Load() })
	}
}

func TestDropinChurn(t *testing.T) {
	tests := make(map[string]func(*dropinRig))
	for protocol := range dropinProtocols {
		for mode := range dropinModes {
			tests[protocol+"/"+mode] = func(r *dropinRig) { dropinChurnGroup(r, protocol, mode, false) }
			if mode != "greedy" {
				tests[protocol+"/"+mode+"/blocking"] = func(r *dropinRig) { dropinChurnGroup(r, protocol, mode, true) }
			}
		}
	}
	dropinTogether(t, tests)
}

// With blocking, members hold rebalances and commit on revoke, so that no record
// may come twice.
func dropinChurnGroup(r *dropinRig, protocol, mode string, blocking bool) {
	l := r.fill("in", 4, 30).ledger()
	reader := r.faultyReader()
	var fromStorage atomic.Int64
	dropinChurn(r, r.want.Count(), l.count, func(ctx context.Context, assigned kgo.Opt, awaitWork func()) {
		opts := dropinGroup(dropinProtocols[protocol], dropinModes[mode], assigned, kgo.AutoCommitInterval(100*time.Millisecond))
		if blocking {
			opts = append(opts, kgo.BlockRebalanceOnPoll(), kgo.OnPartitionsRevoked(func(ctx context.Context, cl *kgo.Client, _ map[string][]int32) {
				if err := cl.CommitUncommittedOffsets(ctx); err != nil {
					r.t.Errorf("committing on revoke: %v", err)
				}
			}))
		}
		if mode == "greedy" { // a poll is committable before it returns
			r.OnReply(nil)
		}
		cl, err := consumer.NewClient(reader, r.opts(opts...)...)
		if err != nil {
			r.t.Error(err)
			return
		}
		defer cl.CloseAllowingRebalance()
		for ; ctx.Err() == nil; awaitWork() {
			fetches := cl.PollRecords(ctx, 1+rand.IntN(3))
			if err := fetches.Err(); err != nil && !errors.Is(err, context.Canceled) {
				r.t.Error(err)
			}
			l.add(fetches.Records()...)
			cl.MarkCommitRecords(fetches.Records()...)
			if mode == "disabled" && !blocking {
				_ = cl.CommitUncommittedOffsets(ctx) // a rebalance may refuse it
			}
			cl.AllowRebalance()
		}
		fromStorage.Add(cl.Stats().Storage.Records)
	})
	if blocking {
		l.checkOnce()
	}
	if fromStorage.Load() == 0 {
		r.t.Error("nothing came from storage")
	}
}

func TestDropinConcurrentPolls(t *testing.T) {
	tests := make(map[string]func(*dropinRig))
	for name, opts := range map[string][]kgo.Opt{
		"no group": {kgo.ConsumeTopics("in"), dropinCommitted},
		"group":    dropinGroup(),
		"blocking": dropinGroup(kgo.BlockRebalanceOnPoll()),
	} {
		tests[name] = func(r *dropinRig) {
			l := r.fill("in", 3, 30).ledger()
			cl := r.ktier(append(opts, polltest.ToEnd)...)
			ctx := polltest.Context(r.t)
			var wg sync.WaitGroup
			for limit := range 4 {
				wg.Go(func() {
					for {
						fetches := cl.PollRecords(ctx, limit)
						if l.add(fetches.Records()...); limit > 0 && fetches.NumRecords() > limit {
							r.t.Errorf("a poll for %d records gave %d", limit, fetches.NumRecords())
						}
						if cl.AllowRebalance(); fetches.Err() != nil {
							return
						}
					}
				})
			}
			r.OnReply(nil) // one goroutine's poll makes another's committable, as in kgo
			wg.Go(func() {
				for record, err := range cl.Records(ctx) {
					if err == nil {
						l.add(record)
					}
				}
			})
			wg.Wait()
			l.checkOnce()
		}
	}
	dropinTogether(t, tests)
}
