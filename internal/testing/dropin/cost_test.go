package dropin

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
)

func TestDropinPollCostDoesNotGrowWithPartitions(t *testing.T) {
	const polls = 400
	bytesPerPoll := func(t *testing.T, mode string, partitions int32) (bytes uint64) {
		dropinBubble(t, func(r *dropinRig) {
			r.must(r.Kafka().CreateTopic("in", partitions, nil))
			var records []*kgo.Record
			for i := range int32(polls) {
				records = append(records, &kgo.Record{Topic: "in", Partition: i % partitions})
			}
			r.must(r.plain().ProduceSync(r.t.Context(), records...).FirstErr())
			var cl polltest.Poller
			if mode == "transact" {
				cl = r.session(r.Reader(), "a")
			} else {
				cl = r.member(dropinModes[mode])
			}
			// The median leaves out each partition's first poll, which also sets it up.
			costs := make([]uint64, polls)
			for i := range costs {
				var before, after runtime.MemStats
				synctest.Wait()
				runtime.ReadMemStats(&before)
				n := cl.PollRecords(r.t.Context(), 1).NumRecords()
				if runtime.ReadMemStats(&after); n != 1 {
					t.Fatalf("a poll gave %d records", n)
				}
				costs[i] = after.TotalAlloc - before.TotalAlloc
			}
			slices.Sort(costs)
			bytes = costs[polls/2]
		})
		return bytes
	}
	for _, mode := range []string{"default", "greedy", "marks", "disabled", "transact"} {
		t.Run(mode, func(t *testing.T) {
			few, many := bytesPerPoll(t, mode, 2), bytesPerPoll(t, mode, 100)
			if t.Logf("a poll allocates %d bytes with 2 partitions, and %d with 100", few, many); many > few+1000 {
				t.Fail()
			}
		})
	}
}
