package consumer_test

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// replaceMetadataTopic leaves an empty metadata topic with so many partitions.
func (w *world) replaceMetadataTopic(partitions int32) {
	w.Helper()
	w.must(w.DeleteTopic(segmeta.Topic))
	_, err := w.ScriptTopic(segmeta.Topic, embedded.TopicOptions{Partitions: partitions})
	w.must(err)
}

// forbidListing returns the count of refusals.
func (w *world) forbidListing() *atomic.Int64 {
	var refusals atomic.Int64
	w.setFault(func(_ string, _, n int64) memstore.Fault {
		if n > 0 {
			return memstore.Fault{}
		}
		refusals.Add(1)
		return memstore.Fault{Err: remotereader.ErrDenied}
	})
	return &refusals
}

func TestAMissInTheMetadataTopicGoesToListing(t *testing.T) {
	for _, later := range []int{0, 3} {
		for _, localStart := range []int64{100, 4000} {
			inWorld(t, embedded.Options{}, 1, func(w *world) {
				w.fill(40)
				w.replaceMetadataTopic(7)
				w.fill(later)
				want := w.oracle(false)
				w.must(w.p.SetLocalStart(localStart))
				for _, from := range []int64{0, 250} {
					polltest.Equal(w, between(want, from, 1<<62), polltest.Drain(w, w.client(polltest.ToEnd, noFallback, kgo.ConsumeStartOffset(kgo.NewOffset().At(from)))))
				}
				if w.wantNoTieredBytes(); w.Stats().Fetches > 30 {
					w.Errorf("two reads of 40 segments took %d fetches", w.Stats().Fetches)
				}
			})
		}
	}
}

func TestTheMetadataTopicIsFollowedWhenItIsReplaced(t *testing.T) {
	for _, partitions := range []int32{1, 2, 7} {
		inWorld(t, embedded.Options{MetadataPartitions: 2}, 1, func(w *world) {
			w.forbidListing()
			w.fill(2)
			cl := w.client(noFallback)
			got := polltest.Take(w, cl, 220)
			cl.PauseFetchTopics(worldTopic)
			w.replaceMetadataTopic(partitions)
			w.fill(6)
			want := w.oracle(false)
			cl.ResumeFetchTopics(worldTopic)
			cl.SetOffsets(map[string]map[int32]kgo.EpochOffset{worldTopic: {0: {Epoch: -1, Offset: 220}}})
			polltest.Equal(w, want, joined(got, polltest.Take(w, cl, 620)))
		})
	}
}

func TestTheEndOfTheTierNeedsNoListing(t *testing.T) {
	for _, segments := range []int{0, 3} {
		inWorld(t, embedded.Options{}, 2, func(w *world) {
			if w.fill(segments); segments > 0 {
				w.must(w.topic.Partition(1).SetLogStart(100))
				w.must(w.topic.Partition(1).MetadataPartition().SetLogStart(2)) // the first segment's records
			}
			refusals := w.forbidListing()
			polltest.Equal(w, w.oracle(false), polltest.Drain(w, w.client(polltest.ToEnd, noFallback)))
			if n := refusals.Load(); n > 0 {
				w.Errorf("%d segments: %d listings", segments, n)
			}
		})
	}
}

func TestAMissForThoseWhoMayNotList(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(3)
		want := w.oracle(false)
		w.replaceMetadataTopic(7)
		w.forbidListing()
		polltest.Equal(w, between(want, 300, 320), polltest.Drain(w, w.client(polltest.ToEnd, noFallback, kgo.ConsumeStartOffset(kgo.NewOffset().At(300)))))
		if _, failure := w.untilStorageError(w.client(noFallback)); failure.Reason != fallback.Unlocated {
			w.Errorf("got %v", failure)
		}
		polltest.Equal(w, want, polltest.Drain(w, w.client(polltest.ToEnd)))
	})
}
