package consumer_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
)

const longLog = 1500

// fillLong tiers so many segments of one record each.
func (w *world) fillLong(segments int) {
	w.Helper()
	for range segments {
		offset := w.p.State().End
		w.must(w.p.Append(batchtest.Batch{BaseOffset: offset, Records: []batchtest.Record{{Timestamp: timeOf(offset)}}}.Bytes()))
	}
	w.must(w.p.Tier(embedded.TierOptions{SegmentBytes: 1}))
}

func (w *world) wantOffsets(got polltest.Records, from, until int64) {
	w.Helper()
	if r := got[0]; int64(len(r)) != until-from || r[0].Offset != from || r[len(r)-1].Offset != until-1 {
		w.Errorf("got %d records, want offsets %d to %d", len(r), from, until-1)
	}
}

func TestALongLogIsDescribedOnlyWhereNeededAndOnce(t *testing.T) {
	const roundTrip = 30 * time.Millisecond
	for layout, opts := range listedLayouts {
		t.Run(layout, func(t *testing.T) {
			inWorld(t, opts, 1, func(w *world) {
				w.fillLong(longLog)
				var descriptions atomic.Int64
				w.setFault(func(key string, _, _ int64) memstore.Fault {
					if strings.HasSuffix(key, ".rsm-manifest") || strings.HasSuffix(key, ".timeindex") {
						descriptions.Add(1)
					}
					return memstore.Fault{Delay: roundTrip}
				})
				for name, source := range map[string]kgo.Opt{"listing": noFallback, "no broker": consumer.NoBroker()} {
					descriptions.Store(0)
					w.wantOffsets(polltest.Drain(w, w.client(source, consumer.Until(kgo.NewOffset().At(5)))), 0, 5)
					if n := descriptions.Swap(0); n > longLog/5 {
						w.Errorf("%s: five records took %d descriptions", name, n)
					}

					began := time.Now()
					cl := w.client(source, kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(timeOf(longLog-5))), consumer.Until(kgo.NewOffset().AfterMilli(timeOf(longLog-2))))
					w.wantOffsets(polltest.Drain(w, cl), longLog-5, longLog-2)
					trips, stats := int(time.Since(began)/roundTrip), cl.Stats()
					if n := descriptions.Load(); n > longLog+20 || trips > 120 || stats.SegmentsDescribed != longLog || stats.SegmentsListed != longLog {
						w.Errorf("%s: two searches took %d descriptions and %d round trips, and counted %d of %d segments",
							name, n, trips, stats.SegmentsDescribed, stats.SegmentsListed)
					}
				}
			})
		})
	}
}

func TestALongLogWhoseDeadBranchReachesFurther(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fillLong(700)
		w.wantOffsets(polltest.Drain(w, w.client(consumer.NoBroker())), 0, 700)
		w.must(w.p.Elect(embedded.Election{Unclean: true, TruncateTo: 300}))
		w.fillLong(3)
		want := w.oracle(false)
		for from, start := range map[int64]kgo.Offset{
			0: kgo.NewOffset().AtStart(), 301: kgo.NewOffset().At(301), 293: kgo.NewOffset().AtEnd().Relative(-10), 600: kgo.NewOffset().At(600),
		} {
			polltest.Equal(w, between(want, from, 303), polltest.Drain(w, w.client(consumer.NoBroker(), kgo.ConsumeStartOffset(start))))
		}
	})
}
