package embedded_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/wire/kip1248"
)

func (r *rig) location(out *kmsg.FetchResponseTopicPartition) (kip1248.Location, bool) {
	r.t.Helper()
	l, ok, err := kip1248.ParseLocation(out)
	r.check(err)
	return l, ok
}

func TestLocationIsClipped(t *testing.T) {
	inBubble(t, embedded.Options{KIP1248: embedded.KIP1248On}, func(r *rig) {
		p := r.script("t", 1)
		r.check(p.Append(data(10, 5, 7), data(15, 5, 0), marker(20, 7, false), data(21, 9, 0)))
		r.upload(p, 0, 29)
		lastOffset := func(offset int64, opts ...fetchOpt) int64 {
			if l, ok := r.location(r.fetch(p, offset, append(opts, tagged)...)); ok {
				return l.LastOffset
			}
			return -1
		}
		equal(r, "while still local", lastOffset(0, committed), 29)
		equal(r, "aborts up to the marker", abortedFirsts(r.fetch(p, 20, committed, tagged)), []int{10})
		equal(r, "aborts after it", abortedFirsts(r.fetch(p, 21, committed, tagged)), []int{})

		// The election loses the marker, so the transaction is open again.
		r.check(p.Elect(embedded.Election{Unclean: true, TruncateTo: 20}))
		r.check(p.Append(data(20, 20, 0)))
		equal(r, "to the lineage", lastOffset(0), 19)
		equal(r, "to the last stable offset", lastOffset(0, committed), 9)
		equal(r, "at the last stable offset", lastOffset(10, committed), -1)
		equal(r, "on the dead branch", lastOffset(20), -1)

		r.check(p.Append(marker(40, 7, true)))
		equal(r, "aborts of the dead branch", abortedFirsts(r.fetch(p, 0, committed, tagged)), []int{})
		r.check(p.Tier(embedded.TierOptions{}))
		equal(r, "start of the next upload", p.Segments()[1].StartOffset, 20)
		equal(r, "on the new branch", lastOffset(20), 40)
	})
}

func TestKIP1248Modes(t *testing.T) {
	inBubble(t, embedded.Options{Brokers: 2}, func(r *rig) {
		p := r.script("t", 4)
		deleted, s := r.upload(p, 0, 29), r.upload(p, 0, 39)
		r.check(p.DeleteSegment(deleted.ID))
		batch := int64(len(data(10, 10, 0)))
		second := int64(len(data(0, 10, 0))) // the position of offsets 10 to 19
		const v1 = kip1248.FormatApacheKafkaV1
		for mode, want := range map[embedded.KIP1248Mode]string{
			embedded.KIP1248Off:                "records",
			embedded.KIP1248On:                 fmt.Sprintln("announced", s.ID, v1, second),
			embedded.KIP1248OtherFormat:        "announced records",
			embedded.KIP1248UnlistedFormat:     fmt.Sprintln("announced", s.ID, embedded.OtherFormat, second),
			embedded.KIP1248RecordsAnyway:      "announced records",
			embedded.KIP1248LocationAndRecords: fmt.Sprintln("announced", s.ID, v1, second) + "records",
			embedded.KIP1248StaleLocation:      fmt.Sprintln("announced", deleted.ID, v1, second),
			embedded.KIP1248BadPosition:        fmt.Sprintln("announced", s.ID, v1, second+7),
			embedded.KIP1248LatePosition:       fmt.Sprintln("announced", s.ID, v1, s.Size-batch),
			embedded.KIP1248PositionPastEnd:    fmt.Sprintln("announced", s.ID, v1, s.Size+1000),
		} {
			r.SetKIP1248(mode, 0)
			resp, got := r.fetchFrom(0, p, 25, tagged), ""
			if kip1248.Announced(resp) {
				got = "announced "
			}
			out := &resp.Topics[0].Partitions[0]
			if l, ok := r.location(out); ok {
				got += fmt.Sprintln(l.SegmentID, l.Format, l.Position)
			}
			if len(out.RecordBatches) > 0 {
				got += "records"
			}
			equal(r, fmt.Sprint("mode ", mode), got, want)
			equal(r, "announced unasked", kip1248.Announced(r.fetchFrom(0, p, 25)), false)
			equal(r, "announced by the other broker", kip1248.Announced(r.fetchFrom(1, p, 25, tagged)), false)
		}
		equal(r, "locations", r.Stats().Locations, 7)
	})
}
