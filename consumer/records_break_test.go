package consumer_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// recordHookCounts counts the calls of kgo's two hooks for records.
type recordHookCounts struct{ buffered, polled, discarded atomic.Int64 }

func (h *recordHookCounts) OnFetchRecordBuffered(*kgo.Record) { h.buffered.Add(1) }

func (h *recordHookCounts) OnFetchRecordUnbuffered(_ *kgo.Record, polled bool) {
	if polled {
		h.polled.Add(1)
	} else {
		h.discarded.Add(1)
	}
}

func TestLeavingRecordsKeepsTheReadAhead(t *testing.T) {
	for name, buffers := range map[string]kgo.Opt{"own buffers": kgo.WithHooks(), "reused buffers": consumer.PoisonBuffers()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{}, 2, func(w *world) {
				w.fill(5)
				want := w.oracle(false)
				read := func(perLoop int) consumer.Stats {
					var hooks recordHookCounts
					cl := w.client(polltest.ToEnd, consumer.Memory(64<<20), buffers, kgo.WithHooks(&hooks))
					next := make(map[int32]int)
					for n := 0; n < want.Count(); time.Sleep(50 * time.Millisecond) {
						for r, err := range cl.Records(w.Context()) {
							w.must(err)
							time.Sleep(time.Millisecond) // for the pipeline to reuse what it may
							if expected := want[r.Partition][next[r.Partition]]; r.Offset != expected.Offset || string(r.Value) != string(expected.Value) {
								w.Fatalf("partition %d gave offset %d with %q, want %d with %q", r.Partition, r.Offset, r.Value, expected.Offset, expected.Value)
							}
							next[r.Partition]++
							if n++; n%perLoop == 0 {
								break
							}
						}
						if s := cl.Stats(); s.Storage.Records+s.Broker.Records != int64(n) || hooks.polled.Load() != int64(n) {
							w.Fatalf("after %d records, the hook has %d, and the stats %+v", n, hooks.polled.Load(), s)
						}
					}
					if hooks.buffered.Load() != int64(want.Count()) || hooks.discarded.Load() != 0 {
						w.Errorf("of %d records, %d were buffered and %d discarded", want.Count(), hooks.buffered.Load(), hooks.discarded.Load())
					}
					return cl.Stats()
				}
				whole, pieces := read(want.Count()), read(7)
				if pieces.Downloaded != whole.Downloaded || pieces.Memory != 0 {
					w.Errorf("many loops downloaded %d bytes and left %d in use; one downloaded %d", pieces.Downloaded, pieces.Memory, whole.Downloaded)
				}
			})
		})
	}
}

func TestShortRecordsLoopsServeEveryPartition(t *testing.T) {
	inWorld(t, embedded.Options{}, 3, func(w *world) {
		w.fill(1)
		cl := w.client(consumer.Memory(64 << 20))
		time.Sleep(time.Second)
		seen := make(map[int32]int)
		for range 6 {
			for r, err := range cl.Records(w.Context()) {
				w.must(err)
				seen[r.Partition]++
				break
			}
		}
		if got := fmt.Sprint(seen); got != "map[0:2 1:2 2:2]" {
			w.Errorf("records by partition: %s", got)
		}
	})
}

// A checkpoint must not pass a loss that the loop left before it was told of.
func TestLeavingRecordsKeepsAnErrorInItsPlace(t *testing.T) {
	inWorld(t, embedded.Options{}, 2, func(w *world) {
		w.fill(2)
		var ranges []consumer.Range
		for i, p := range w.topic.Partitions() {
			w.must(p.SetLogStart(segmentOffsets))
			ranges = append(ranges, consumer.Range{Topic: worldTopic, Partition: int32(i)})
		}
		cl := w.clientOver(w.reader(), consumer.ConsumeRanges(ranges...))
		time.Sleep(time.Second)
		var first *consumer.LostError
		for _, err := range cl.Records(w.Context()) {
			if !errors.As(err, &first) {
				w.Fatalf("got %v, want a LostError", err)
			}
			break
		}
		plan, _ := cl.Checkpoint()
		if other := plan.Shards[0].Ranges[1-first.Partition]; other.From != 0 {
			w.Errorf("the checkpoint of partition %d is at %d, past a loss that was not reported", other.Partition, other.From)
		}
	})
}
