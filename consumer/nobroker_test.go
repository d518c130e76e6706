package consumer_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

func TestNoBrokerRefusesTwoTopicsOfOneName(t *testing.T) {
	c := corpus.Load(t, corpus.Aiven)
	reader := polltest.CorpusReader(t, c, nil)
	stored, err := reader.ListTopic(t.Context(), "recreated")
	if err != nil || len(stored) != 2 {
		t.Fatal(stored, err)
	}
	got, err := polltest.UntilError(t, polltest.NewClient(t, reader, nil, consumer.NoBroker(), kgo.ConsumeTopics("recreated")))
	if got.Count() > 0 || !strings.Contains(err.Error(), stored[0].ID.String()) || !strings.Contains(err.Error(), stored[1].ID.String()) {
		t.Errorf("%d records, then %v", got.Count(), err)
	}
}

func TestNoBrokerDeadBranchReachesFurther(t *testing.T) {
	inWorld(t, embedded.Options{Brokers: 2}, 1, func(w *world) {
		w.fill(20)
		w.must(w.p.Elect(embedded.Election{Leader: 1, Unclean: true, TruncateTo: 250}))
		w.must(w.p.SetLocalStart(250))
		w.fill(2)
		polltest.Equal(w, between(w.oracle(false), 0, 450), polltest.Drain(w, w.client(consumer.NoBroker())))
		if n := w.Stats().Fetches; n > 0 {
			w.Errorf("the broker got %d fetches", n)
		}
	})
}

func TestNoBrokerHole(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.fill(4)
		want := w.oracle(false)
		w.Store().Delete(w.p.Segments()[1].Keys[0])

		got, failure := w.untilStorageError(w.client(consumer.NoBroker()))
		if polltest.Equal(w, between(want, 0, 100), got); !strings.Contains(failure.Error(), "offsets 100 to 199") {
			w.Errorf("got %v", failure)
		}
		cl := w.client(consumer.NoBroker(), consumer.SkipHoles())
		got, err := polltest.UntilError(w, cl)
		if lost, ok := errors.AsType[*consumer.LostError](err); !ok || lost.From != 100 || lost.Until != 200 {
			w.Fatalf("got %v", err)
		}
		polltest.Equal(w, joined(between(want, 0, 100), between(want, 200, 400)), joined(got, polltest.Drain(w, cl)))
	})
}

func TestNoBrokerStopsExactlyAtAnUndecidedTransaction(t *testing.T) {
	inWorld(t, embedded.Options{}, 1, func(w *world) {
		w.write(w.p, 1, 3)
		w.write(w.p, 2, 3)
		w.write(w.p, 0, 3)
		w.write(w.p, 3, 1) // at offset 90
		w.upload(w.p, embedded.UploadOptions{})
		w.end(w.p, 1, true)
		w.end(w.p, 2, false)
		w.write(w.p, 0, 3)
		w.upload(w.p, embedded.UploadOptions{})
		w.end(w.p, 3, true)
		got, failure := w.untilStorageError(w.client(consumer.NoBroker(), readCommitted))
		if failure.Reason != fallback.Undecided || failure.Offset != 90 {
			w.Errorf("got %v", failure)
		}
		polltest.Equal(w, between(w.oracle(true), 0, 90), got)
	})
}

func TestPinterestServesBelowTheLogStart(t *testing.T) {
	layout := upload.Pinterest{Prefix: "base/", Cluster: "prod", EntropyBits: 5}
	inWorld(t, embedded.Options{Metadata: embedded.Sidecar, Layout: layout}, 2, func(w *world) {
		for _, p := range w.topic.Partitions() {
			for i := range 3 {
				w.write(p, 1, 700) // most of the budget
				w.write(p, 2, 5)
				w.end(p, 2, i != 1)
				w.end(p, 1, i == 1)
			}
			w.write(p, 1, 20)
			w.write(p, 2, 20)
			w.end(p, 1, false)
			w.end(p, 2, true)
		}
		wants := map[bool]polltest.Records{false: w.oracle(false), true: w.oracle(true)}
		w.must(w.Tier(worldTopic, embedded.TierOptions{SegmentBytes: 100 << 10, Until: w.p.State().End - 50}))
		for committed, want := range wants {
			cl := w.client(polltest.ToEnd, noFallback, polltest.Isolation(committed))
			got, peak := drainWatchingMemory(w, cl)
			if polltest.Equal(w, want, got); peak > 1<<20 {
				w.Errorf("committed=%v: %d bytes in use", committed, peak)
			}
			polltest.Equal(w, between(want, 3333, 1<<62), polltest.Drain(w, w.client(polltest.ToEnd, noFallback,
				polltest.Isolation(committed), kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(timeOf(3333))))))
		}

		// What the broker no longer has cannot fall back, and must not be skipped.
		w.failKeys(w.p.Segments()[3].Keys[0], memstore.Fault{Err: remotereader.ErrDenied})
		if _, failure := w.untilStorageError(w.client(polltest.ToEnd)); failure.Offset != w.p.Segments()[3].StartOffset {
			w.Errorf("got %v", failure)
		}
	})
}
