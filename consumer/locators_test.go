package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// fillWithTransactions tiers segments whose transactions cross their borders.
func (w *world) fillWithTransactions(segments int) {
	for _, p := range w.topic.Partitions() {
		for i := range segments {
			w.write(p, 1, 5)
			w.end(p, 1, i%2 == 0)
			w.write(p, 0, 5)
			w.write(p, 1, 5)
			w.upload(p, embedded.UploadOptions{})
		}
		w.end(p, 1, false)
	}
}

func TestKIP1248BrokersThatMisbehave(t *testing.T) {
	for name, tc := range map[string]struct {
		mode    embedded.KIP1248Mode
		locator string
	}{
		"well behaved":         {embedded.KIP1248On, "kip-1248"},
		"another format":       {embedded.KIP1248OtherFormat, "metadata-topic"},
		"an unlisted format":   {embedded.KIP1248UnlistedFormat, "metadata-topic"},
		"records anyway":       {embedded.KIP1248RecordsAnyway, "metadata-topic"},
		"location and records": {embedded.KIP1248LocationAndRecords, "kip-1248"},
		"stale location":       {embedded.KIP1248StaleLocation, "metadata-topic"},
		"bad position":         {embedded.KIP1248BadPosition, "kip-1248"},
		"late position":        {embedded.KIP1248LatePosition, "kip-1248"},
		"position past end":    {embedded.KIP1248PositionPastEnd, "kip-1248"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, embedded.Options{KIP1248: tc.mode}, 1, func(w *world) {
				w.fillWithTransactions(6)
				want := w.oracle(true)
				for _, from := range []int64{0, 75, 260} {
					cl := w.client(polltest.ToEnd, noFallback, readCommitted, kgo.ConsumeStartOffset(kgo.NewOffset().At(from)))
					polltest.Equal(w, between(want, from, 1<<62), polltest.Drain(w, cl))
					if p := cl.Stats().Partitions[0]; p.Locator != tc.locator {
						w.Errorf("located by %q because %q", p.Locator, p.LocatorNote)
					}
				}
				if n := w.Stats().RemoteFetches; n > 3 && tc.mode != embedded.KIP1248LocationAndRecords {
					w.Errorf("three clients caused %d remote reads", n)
				}
			})
		})
	}
}

func TestKIP1248OnSomeBrokersOnly(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 2}, 2, func(w *world) {
		w.SetKIP1248(embedded.KIP1248On, 0)
		w.fillWithTransactions(150)
		want := w.oracle(true)
		cl := w.client(polltest.ToEnd, noFallback, readCommitted)
		locators := func() string {
			p := cl.Stats().Partitions
			return p[0].Locator + " " + p[1].Locator
		}
		var got polltest.Records
		for len(got) < 2 { // until both partitions have begun
			got = joined(got, polltest.Take(w, cl, 100))
			time.Sleep(time.Millisecond)
		}
		if locators() != "kip-1248 metadata-topic" {
			w.Errorf("at first: %s", locators())
		}
		w.must(w.topic.Partition(0).Elect(embedded.Election{Leader: 1}))
		w.must(w.topic.Partition(1).Elect(embedded.Election{Leader: 0}))
		time.Sleep(11 * time.Second)
		polltest.Equal(w, want, joined(got, polltest.Drain(w, cl)))
		if locators() != "metadata-topic kip-1248" {
			w.Errorf("after the leaders swapped: %s", locators())
		}
		w.wantNoTieredBytes()
	})
}

func TestKIP1248LeaderChangesBetweenChecks(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 2, KIP1248: embedded.KIP1248On}, 1, func(w *world) {
		w.fillWithTransactions(150)
		want := w.oracle(true)
		w.Deny(segmeta.Topic, embedded.DenyDescribe)
		w.setFault(func(_ string, _, n int64) memstore.Fault {
			if n == 0 {
				return memstore.Fault{Err: remotereader.ErrDenied} // no listing either
			}
			return memstore.Fault{}
		})
		cl := w.client(polltest.ToEnd, noFallback, readCommitted)
		var got polltest.Records
		for leader := range int32(4) {
			got = joined(got, polltest.Take(w, cl, 2000))
			w.must(w.p.Elect(embedded.Election{Leader: (leader + 1) % 2}))
		}
		polltest.Equal(w, want, joined(got, polltest.Drain(w, cl)))
		w.wantNoTieredBytes()
	})
}

// With every request taking the same time on the fake clock, a wait at each
// segment's border would show as that many more round trips.
func TestSegmentsAreLocatedAheadOfNeed(t *testing.T) {
	const segments, roundTrip = 60, 30 * time.Millisecond
	for _, mode := range []embedded.KIP1248Mode{embedded.KIP1248On, embedded.KIP1248Off} {
		inWorld(t, embedded.Options{KIP1248: mode}, 1, func(w *world) {
			w.fill(segments)
			w.failKeys("", memstore.Fault{Delay: roundTrip})
			began := time.Now()
			polltest.Take(w, w.client(noFallback, consumer.Memory(256<<20)), segments*segmentOffsets)
			if trips := int(time.Since(began) / roundTrip); trips > segments/5 {
				w.Errorf("mode %d: %d segments took %d round trips", mode, segments, trips)
			}
		})
	}
}

func TestListingCoversWhatTheMetadataTopicLost(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(6)
		want := w.oracle(false)
		w.must(w.p.MetadataPartition().SetLogStart(7)) // between a start and its finish
		cl := w.client(noFallback, consumer.Until(kgo.NewOffset().At(400)))
		polltest.Equal(w, between(want, 0, 400), polltest.Drain(w, cl))
		if p := cl.Stats().Partitions[0]; p.Locator != "listing" || !strings.Contains(p.LocatorNote, "lost its early records") {
			w.Errorf("located by %q because %q", p.Locator, p.LocatorNote)
		}
		polltest.Equal(w, want, polltest.Drain(w, w.client(noFallback, polltest.ToEnd)))
		w.wantNoTieredBytes()
	})
}

func TestUnlistableBucketIsUnknownNotEmpty(t *testing.T) {
	inWorld(t, embedded.Options{Metadata: embedded.MetadataAbsent}, 1, func(w *world) {
		w.fill(2)
		want := w.oracle(false)
		reader := struct {
			remotereader.RemoteStorageReader
		}{w.reader()}
		got, failure := w.untilStorageError(w.clientOver(reader, kgo.ConsumeTopics(worldTopic), noFallback))
		if got.Count() > 0 || failure.Offset != 0 || !strings.Contains(failure.Error(), "does not exist") {
			w.Errorf("%d records, then %v", got.Count(), failure)
		}
		polltest.Equal(w, want, polltest.Drain(w, w.clientOver(reader, kgo.ConsumeTopics(worldTopic), polltest.ToEnd)))
	})
}

// tableLocator stands for a metadata store of the user's own.
type tableLocator struct {
	segments []embedded.Segment
	down     atomic.Bool
}

func (l *tableLocator) Segments(_ context.Context, _ remotereader.Partition, offset int64) (found []remotereader.Segment, _ error) {
	if l.down.Load() {
		return nil, errors.New("the table is down")
	}
	for _, s := range l.segments {
		if s.StartOffset <= offset && offset <= s.EndOffset {
			found = append(found, s.Segment)
		}
	}
	return found, nil
}

func TestUsersLocator(t *testing.T) {
	inWorld(t, embedded.Options{Metadata: embedded.MetadataAbsent, Brokers: 2}, 1, func(w *world) {
		w.fill(4)
		w.must(w.p.Elect(embedded.Election{Leader: 1, Unclean: true, TruncateTo: 150}))
		w.must(w.p.SetLocalStart(150))
		w.fill(2)
		want := w.oracle(false)
		locator := &tableLocator{segments: w.p.Segments()} // the dead branch comes first
		cl := w.client(polltest.ToEnd, noFallback, consumer.WithLocator(locator))
		polltest.Equal(w, want, polltest.Drain(w, cl))
		if got := cl.Stats().Partitions[0].Locator; got != "custom" || w.Store().Lists() > 0 {
			w.Errorf("located by %q, with %d listings", got, w.Store().Lists())
		}
		w.wantNoTieredBytes()

		locator.down.Store(true)
		if _, failure := w.untilStorageError(w.client(noFallback, consumer.WithLocator(locator))); !strings.Contains(failure.Error(), "the table is down") {
			w.Errorf("got %v", failure)
		}
	})
}

func TestRecreatedTopicInTheMetadata(t *testing.T) {
	inWorld(t, embedded.Options{MetadataPartitions: 1}, 1, func(w *world) {
		w.fill(3)
		w.must(w.DeleteTopic(worldTopic))
		var err error
		w.topic, err = w.ScriptTopic(worldTopic, embedded.TopicOptions{ID: remotereader.UUID{9}})
		w.must(err)
		w.fill(2)
		polltest.Equal(w, w.oracle(false), polltest.Drain(w, w.client(polltest.ToEnd, noFallback)))

		_, err = polltest.UntilError(w, w.clientOver(w.reader(), consumer.ConsumeRanges(consumer.Range{Topic: worldTopic, TopicID: w.p.ID().TopicID})))
		if !strings.Contains(fmt.Sprint(err), w.p.ID().TopicID.String()) {
			w.Errorf("a range of the old topic gave %v", err)
		}
	})
}

func TestOnlyTheNeededMetadataIsRead(t *testing.T) {
	inWorld(t, embedded.Options{}, 8, func(w *world) {
		w.fill(2)
		var read []int32
		w.OnReply(func(_ int32, _ kmsg.Request, resp kmsg.Response) {
			if fetch, ok := resp.(*kmsg.FetchResponse); ok && len(fetch.Topics) > 0 && fetch.Topics[0].TopicID != w.topic.ID() {
				w.mu.Lock()
				defer w.mu.Unlock()
				read = append(read, fetch.Topics[0].Partitions[0].Partition)
			}
		})
		cl := w.clientOver(w.reader(), polltest.ToEnd, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{worldTopic: {5: kgo.NewOffset().AtStart()}}))
		polltest.Drain(w, cl)
		w.mu.Lock()
		defer w.mu.Unlock()
		if want := w.topic.Partition(5).MetadataPartition().ID().Index; !slices.Equal(slices.Compact(read), []int32{want}) {
			w.Errorf("read metadata partitions %v, want only %d", read, want)
		}
	})
}

func TestUsersLocatorMayLeaveFieldsOut(t *testing.T) {
	inWorld(t, embedded.Options{Metadata: embedded.MetadataAbsent}, 1, func(w *world) {
		w.fill(4)
		want, locator := w.oracle(false), &tableLocator{segments: w.p.Segments()}
		for i, s := range locator.segments {
			locator.segments[i].Segment = remotereader.Segment{ID: s.ID, StartOffset: s.StartOffset, EndOffset: s.EndOffset, Size: s.Size}
		}
		cl := w.client(polltest.ToEnd, noFallback, consumer.WithLocator(locator), kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(timeOf(255))))
		polltest.Equal(w, between(want, 255, 1000), polltest.Drain(w, cl))
		report, err := w.check(w.reader(), consumer.WithLocator(locator))
		if w.must(err); report.Partitions[0].Retention != "unknown" {
			w.Errorf("with no times, retention is %q", report.Partitions[0].Retention)
		}
		w.wantNoTieredBytes()
	})
}
