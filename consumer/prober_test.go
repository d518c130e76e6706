package consumer_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
)

// pollFor polls for a time on the fake clock, and returns the errors.
func (w *world) pollFor(cl *consumer.Client, wait time.Duration, each func(*kgo.Record)) (errs []error) {
	ctx, cancel := context.WithTimeout(w.Context(), wait)
	defer cancel()
	for {
		fetches := cl.PollFetches(ctx)
		if fetches.EachRecord(each); ctx.Err() != nil {
			return errs
		}
		fetches.EachError(func(_ string, _ int32, err error) { errs = append(errs, err) })
	}
}

func ignore(*kgo.Record) {}

var slowChecks = consumer.CheckPeriod(10 * time.Minute)

func TestBadSegmentsDoNotDelayAHealthyPartitionsReturn(t *testing.T) {
	for name, tc := range map[string]struct {
		bad, outage     error
		lasts, patience time.Duration
	}{
		"archived, short outage": {remotereader.ErrArchived, remotereader.ErrUnavailable, 3 * time.Second, 15 * time.Second},
		"archived, long outage":  {remotereader.ErrArchived, remotereader.ErrUnavailable, time.Hour, time.Minute},
		"both denied":            {remotereader.ErrDenied, remotereader.ErrDenied, time.Hour, time.Minute},
		"both unavailable":       {remotereader.ErrUnavailable, remotereader.ErrUnavailable, time.Hour, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{}, 21, func(w *world) {
				w.fill(2)
				bad := make(map[string]bool)
				for _, p := range w.topic.Partitions()[1:] {
					bad[p.Segments()[0].Keys[0]] = true
				}
				var down atomic.Bool
				w.setFault(func(key string, _, _ int64) memstore.Fault {
					switch {
					case bad[key]:
						return memstore.Fault{Err: tc.bad}
					case down.Load():
						return memstore.Fault{Err: tc.outage}
					}
					return memstore.Fault{}
				})
				cl := w.client(noFallback, slowChecks)
				w.pollFor(cl, 2*time.Minute, ignore)
				down.Store(true)
				cl.SetOffsets(map[string]map[int32]kgo.EpochOffset{worldTopic: {0: {Epoch: -1, Offset: 0}}})
				w.pollFor(cl, tc.lasts, ignore)
				down.Store(false)
				records := 0
				if w.pollFor(cl, tc.patience, func(*kgo.Record) { records++ }); records != 2*segmentOffsets+20 {
					w.Errorf("%d records came within %v of the outage's end, on the fake clock", records, tc.patience)
				}
			})
		})
	}
}
