package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/survey"
	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/upload"
)

func topicsOf(r result) []survey.TopicSummary {
	return reportOf[struct{ Topics []survey.TopicSummary }](r).Topics
}

func TestTopicsOfTheCorpora(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector")
	}
	t.Parallel()
	for _, name := range corpus.Names {
		c := corpus.Load(t, name)
		cmd := ktier("topics", "--layout", c.Layout, "--storage", folderURL(t, c))
		var names, want []string
		var segments, logs int
		var stored, logBytes int64
		for _, topic := range topicsOf(cmd.with("--format", "json").run(t).want(0)) {
			names = append(names, topic.Name)
			for _, p := range topic.Partitions {
				segments, stored = segments+p.Segments, stored+p.StoredBytes
				if topic.Name == "orders.v1-eu" && (p.StartOffset != 0 || p.EndOffset+1 != c.Topic(t, topic.Name).Partitions[p.Partition].LocalStart || p.MaxTimestamp <= 0) {
					t.Errorf("%s: got %+v", name, p)
				}
			}
		}
		for _, topic := range c.Topics {
			if want = append(want, topic.Name); topic.Name == "recreated" {
				want = append(want, topic.Name)
			}
		}
		for key, data := range c.Objects {
			if strings.HasSuffix(key, ".log") {
				logs, logBytes = logs+1, logBytes+int64(len(data))
			}
		}
		if !slices.Equal(names, want) || segments != logs || stored != logBytes {
			t.Errorf("%s: got %q in %d segments of %d bytes, want %q in %d of %d", name, names, segments, stored, want, logs, logBytes)
		}
		cmd.with("--brokers", "127.0.0.1:1").run(t).want(0).prints("orders.v1-eu", " 0-2 ", "choose with --topic-id")
		if some := topicsOf(cmd.with("--topic", "txn,absent", "--format", "json").run(t).want(0, "absent: the bucket has no segment")); len(some) != 1 {
			t.Errorf("%s: --topic gave %+v", name, some)
		}
		cmd.with("--layout", "pinterest", "--format", "json").run(t).want(0, "has topics elsewhere: use the layout "+c.Layout).prints(`"topics": []`)
	}
}

func TestTopicsOfASidecar(t *testing.T) {
	t.Parallel()
	for _, bits := range []int{0, 3} {
		w := newWorld(t, embedded.Options{Metadata: embedded.Sidecar, Layout: upload.Pinterest{Prefix: "base", Cluster: "main", EntropyBits: bits}}, 3, 2)
		w.addTopic("events-1", 1, 1)
		keys := w.Store().Keys()
		w.Store().Delete(keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasSuffix(key, "events-2/00000000000000000100.index") })])
		var got []string
		for _, topic := range topicsOf(ktier("topics", "--storage", w.StorageURL(), "--layout", "pinterest", "--entropy-bits", fmt.Sprint(bits), "--format", "json").run(t).want(0)) {
			for _, p := range topic.Partitions {
				got = append(got, fmt.Sprint(topic.Name, "/", p.Partition, p.Segments, p.Incomplete, p.EndOffset))
			}
		}
		if want := []string{"events/0 2 0 199", "events/1 2 0 199", "events/2 2 1 99", "events-1/0 1 0 99"}; !slices.Equal(got, want) {
			t.Errorf("with %d bits: got %q, want %q", bits, got, want)
		}
	}
}
