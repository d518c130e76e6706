package dropin

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
)

// These tests pin what ktier needs of franz-go and franz-go does not promise. One
// that fails after an upgrade names the assumption that broke.

// cursorless returns a plain group member whose adjust function returned nothing.
func (r *dropinRig) cursorless(opts ...kgo.Opt) *kgo.Client {
	r.fill("in", 1, 3).ResetStats()
	cl := r.plain(dropinGroup(append(opts, kgo.AdjustFetchOffsetsFn(
		func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}))...)...)
	time.Sleep(time.Second)
	return cl
}

func dropinAt(offset int64) dropinOffsets {
	return dropinOffsets{"in": {0: {Epoch: 0, Offset: offset}}}
}

func TestKgoNeverFetchesWhatAdjustLeavesOut(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		cl := r.cursorless()
		cl.SetOffsets(dropinAt(2))
		r.equal("polls", dropinQuiet(cl, time.Second), "")
		r.equal("fetches, and partitions assigned", fmt.Sprint(r.Stats().Fetches, r.Kafka().GroupInfo("g").NumAssigned()), "0 1")
	})
}

func TestKgoCommitsWhatSetOffsetsSets(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		cl := r.cursorless(kgo.AutoCommitInterval(time.Second))
		for _, offset := range []int64{4, 9, 2} {
			cl.SetOffsets(dropinAt(offset))
			r.equal("uncommitted", fmt.Sprint(cl.UncommittedOffsets()), fmt.Sprint(dropinAt(offset)))
			time.Sleep(2 * time.Second)
			r.equal("autocommit", fmt.Sprint(r.commits("g")), fmt.Sprint(dropinAt(offset)["in"]))
			r.equal("committed, and uncommitted", fmt.Sprint(cl.CommittedOffsets(), len(cl.UncommittedOffsets())), fmt.Sprint(dropinAt(offset), 0))
		}
	})
}

func TestKgoSetOffsetsSkipsWhatIsNotAssigned(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		cl := r.cursorless()
		cl.SetOffsets(dropinOffsets{"in": {1: {Offset: 4}}})
		r.equal("uncommitted", fmt.Sprint(cl.UncommittedOffsets()), "map[]")
	})
}

func TestKgoTakesMarksAfterSetOffsets(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		cl := r.cursorless(kgo.AutoCommitMarks())
		cl.SetOffsets(dropinAt(1))
		cl.MarkCommitOffsets(dropinAt(4))
		r.equal("a mark, and the position that it leaves alone", fmt.Sprint(cl.MarkedOffsets(), cl.UncommittedOffsets()), fmt.Sprint(dropinAt(4), dropinAt(1)))
	})
}

func TestKgoCommitLeavesThePositionAlone(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		cl := r.cursorless()
		cl.SetOffsets(dropinAt(1))
		cl.CommitOffsetsSync(r.t.Context(), dropinAt(4), nil)
		r.equal("position", fmt.Sprint(cl.UncommittedOffsets()), fmt.Sprint(dropinAt(1)))
	})
}

func TestKgoKeepsPositionsUntilTheRevokeReturns(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		during := make(chan string, 2)
		cl := r.cursorless(dropinProtocols["eager"], kgo.OnPartitionsRevoked(func(_ context.Context, cl *kgo.Client, _ map[string][]int32) {
			during <- fmt.Sprint(cl.UncommittedOffsets())
		}))
		cl.SetOffsets(dropinAt(4))
		cl.ForceRebalance()
		r.equal("during the revoke", <-during, fmt.Sprint(dropinAt(4)))
		time.Sleep(time.Second)
		r.equal("after it", fmt.Sprint(cl.UncommittedOffsets(), cl.CommittedOffsets()), "map[] map[]")
	})
}

func TestKgoShowsAdjustASeekFromOnPartitionsAssigned(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 1, 3)
		var cl *kgo.Client
		seen := make(chan string, 1)
		r.plain(dropinGroup(
			kgo.OnPartitionsAssigned(func(_ context.Context, given *kgo.Client, _ map[string][]int32) {
				cl = given
				cl.SetOffsets(dropinAt(4))
			}),
			kgo.AdjustFetchOffsetsFn(func(_ context.Context, fetched map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
				seen <- fmt.Sprint(cl.UncommittedOffsets(), fetched["in"][0] == cl.OptValue(kgo.ConsumeStartOffset))
				return nil, nil
			}))...)
		r.equal("the seek, and the start offset for want of a commit", <-seen, fmt.Sprint(dropinAt(4), true))
	})
}

func TestKgoCancelledPollShutsTheGate(t *testing.T) {
	for _, after := range []time.Duration{0, time.Second} {
		dropinBubble(t, func(r *dropinRig) {
			var revokes atomic.Int64
			cl := r.cursorless(kgo.BlockRebalanceOnPoll(), kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) { revokes.Add(1) }))
			ctx, cancel := context.WithTimeout(r.t.Context(), after)
			defer cancel()
			for range 2 {
				if fetches := cl.PollFetches(ctx); len(fetches) != 1 || fetches.Err0() != ctx.Err() { //nolint:errorlint // it must be bare
					r.t.Fatalf("the poll gave %v", fetches)
				}
			}
			cl.ForceRebalance()
			time.Sleep(time.Second)
			held := revokes.Load()
			cl.AllowRebalance()
			time.Sleep(time.Second)
			r.equal("revokes before and after one AllowRebalance", fmt.Sprint(held, revokes.Load()), "0 1")
		})
	}
}

func TestKgoAbortRewindsWhatSetOffsetsSet(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		r.fill("in", 1, 3)
		s, err := kgo.NewGroupTransactSession(r.opts(dropinGroup(kgo.TransactionalID("a"))...)...)
		r.must(err)
		defer s.Close()
		time.Sleep(time.Second)
		s.Client().SetOffsets(dropinAt(1))
		s.Client().SetOffsets(dropinAt(4))
		r.must(s.Begin())
		_, err = s.End(r.t.Context(), kgo.TryAbort)
		r.must(err)
		r.equal("position", fmt.Sprint(s.Client().UncommittedOffsets()), fmt.Sprint(dropinAt(1)))
	})
}

func TestKgoLogsEachSetOffsets(t *testing.T) {
	dropinBubble(t, func(r *dropinRig) {
		var log dropinLog
		r.cursorless(log.logger(slog.LevelInfo)).SetOffsets(dropinAt(1))
		r.equal("lines that seekCounter counts", fmt.Sprint(log.count(`msg="assigning partitions" why="from manual SetOffsets"`)), "1")
	})
}

type dropinOnNew func(*kgo.Client)

func (h dropinOnNew) OnNewClient(cl *kgo.Client) { h(cl) }

func TestKgoCanBeStoppedInItsFirstHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails if kgo has started a goroutine
		var calls []string
		go func() {
			_, _ = kgo.NewClient(
				kgo.WithHooks(dropinOnNew(func(*kgo.Client) {
					calls = append(calls, "first")
					runtime.Goexit()
				})),
				kgo.WithHooks(dropinOnNew(func(*kgo.Client) { calls = append(calls, "second") })),
				kgo.ConsumerGroup("g"), kgo.ConsumeTopics("in"))
			calls = append(calls, "returned")
		}()
		if synctest.Wait(); fmt.Sprint(calls) != "[first]" {
			t.Errorf("calls: %v", calls)
		}
	})
}

// dropinPeek calls look during OnNewClient, and builds no client.
func dropinPeek(t *testing.T, look func(*kgo.Client), opts ...kgo.Opt) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err := kgo.NewClient(append(opts, kgo.WithHooks(dropinOnNew(func(cl *kgo.Client) {
			look(cl)
			runtime.Goexit()
		})))...)
		t.Errorf("the hook was not called: %v", err)
	}()
	<-done
}

func TestKgoShowsUnsetCallbacksDuringOnNewClient(t *testing.T) {
	dropinPeek(t, func(cl *kgo.Client) {
		for _, name := range []string{"OnPartitionsAssigned", "OnPartitionsRevoked", "OnPartitionsLost", "AutoCommitCallback", "AdjustFetchOffsetsFn"} {
			if !reflect.ValueOf(cl.OptValue(name)).IsNil() {
				t.Errorf("%s is already set", name)
			}
		}
	}, kgo.ConsumerGroup("g"))
}

// The constructor checks the types of all the options that it reads, and fails by
// name. These are the ones whose values it must also understand.
func TestKgoOptionValues(t *testing.T) {
	dropinPeek(t, func(cl *kgo.Client) {
		for name, want := range map[string]string{
			"FetchIsolationLevel":     "int8 1",
			"MaxDecompressBatchBytes": "int 1073741824",
			"RequestRetries":          "int64 20",
			"TransactionalID":         "string ",
			"ConsumeTopics":           "[]string [^a]",
			"ConsumeStartOffset":      fmt.Sprint("kgo.Offset ", kgo.NewOffset().At(7)),
		} {
			if got := fmt.Sprintf("%T %[1]v", cl.OptValue(name)); got != want {
				t.Errorf("%s is %s, want %s", name, got, want)
			}
		}
		if reflect.ValueOf(cl.OptValue(kgo.Dialer)).IsNil() {
			t.Error("there is no dialer to carry TLS to the private clients")
		}
		if reflect.TypeOf(cl.OptValue(kgo.WithDecompressor)) != reflect.TypeOf(kgo.DefaultDecompressor()) {
			t.Error("the default decompressor cannot be told from a user's")
		}
	}, kgo.DialTLS(), dropinCommitted, kgo.ConsumeRegex(), kgo.ConsumeTopics("^a"), kgo.ConsumeResetOffset(kgo.NewOffset().At(7)))
}

func TestKgoLaterOptionsReplaceEarlierOnes(t *testing.T) {
	dropinPeek(t, func(cl *kgo.Client) {
		if got := fmt.Sprint(cl.OptValue(kgo.ConsumeTopics), cl.OptValue(kgo.ConsumePartitions)); got != "[] map[]" {
			t.Errorf("the embedded client would consume %s", got)
		}
	}, kgo.ConsumeTopics("a"), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"b": {0: {}}}), kgo.ConsumeTopics(), kgo.ConsumePartitions(nil))
}

func TestKgoOffsetJSON(t *testing.T) {
	at := kgo.NewOffset()
	for want, offset := range map[string]kgo.Offset{
		"{-2 3 -1 }": at.AtStart().Relative(3), "{-1 -3 -1 }": at.AtEnd().Relative(-3), "{7 0 2 }": at.At(7).WithEpoch(2),
		"{1234 0 -1 }": at.AfterMilli(1234), "{-997 0 -1 1m0s}": kgo.LookbackOffset(time.Minute), "{-998 0 -1 0s}": kgo.RewindOffset(0),
	} {
		var got struct {
			At, Relative, Epoch int64
			Lookback            string
		}
		raw, _ := offset.MarshalJSON()
		if err := json.Unmarshal(raw, &got); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s gives %v, %v; want %s", raw, got, err, want)
		}
	}
}

func TestKgoOffsetKindsByComparison(t *testing.T) {
	at := kgo.NewOffset()
	for want, o := range map[string]kgo.Offset{
		"false false false": at.At(7), "true false false": at.AfterMilli(7), "false true true": at.AtCommitted(), "false false true": kgo.NoResetOffset(),
	} {
		if got := fmt.Sprint(o == o.AfterMilli(7), o == o.AtCommitted(), o.AtCommitted().At(0) == o.At(0)); got != want {
			t.Errorf("%v: a time, AtCommitted, no reset: %s, want %s", o, got, want)
		}
	}
}

// A client with no group stands in for a franz-go that ignores our reports.
func TestDropinLostProgressIsLoud(t *testing.T) {
	for _, tc := range []struct {
		mode   string
		polled int
	}{{"default", 0}, {"marks", 0}, {"default", 2}, {"greedy", 2}, {"disabled", 2}} {
		t.Run(fmt.Sprintf("%s after %d records", tc.mode, tc.polled), func(t *testing.T) {
			dropinBubble(t, func(r *dropinRig) {
				r.fill("in", 1, 6)
				cl := r.member(dropinModes[tc.mode], kgo.AutoCommitInterval(time.Hour))
				polltest.Take(r.t, cl, tc.polled)
				deaf := r.plain(kgo.ConsumeTopics("in"))
				deaf.RemoveConsumePartitions(map[string][]int32{"in": {0}})
				time.Sleep(2*time.Second + time.Millisecond)
				swap := func(to *kgo.Client) (was *kgo.Client) {
					synctest.Wait()
					was, cl.Client = cl.Client, to
					cl.Stats() // its lock publishes the change
					return was
				}
				defer swap(swap(deaf))
				got, err := polltest.UntilError(r.t, cl)
				if !strings.Contains(err.Error(), "franz-go did not take the position") || tc.polled == 0 && got.Count() > 0 {
					r.t.Errorf("%d records, then %v", got.Count(), err)
				}
			})
		})
	}
}
