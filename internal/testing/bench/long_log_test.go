package bench

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/internal/wire/segmeta"
)

var segmentsFlag = flag.Int64("segments", 0, "run TestLongLog on a partition of this many segments")

// TestLongLog measures the wait for a first record from a partition of many
// segments. It is a test because only a test can run on a fake clock, which
// counts the store's round trips and nothing else.
func TestLongLog(t *testing.T) {
	const roundTrip, firstTime = 30 * time.Millisecond, 900_000_000_000
	segments := *segmentsFlag
	if segments == 0 {
		t.Skip("it is a benchmark: give -segments")
	}
	fmt.Println("| Layout | Locator | Start | First record, s | Reads | Listings |\n|---|---|---|--:|--:|--:|")
	for _, layout := range []struct {
		name string
		opts embedded.Options
	}{
		{"aiven", embedded.Options{}},
		{"kafka-local", embedded.Options{Layout: upload.KafkaLocal{}}},
		{"pinterest", embedded.Options{Metadata: embedded.Sidecar}},
	} {
		synctest.Test(t, func(t *testing.T) {
			layout.opts.InMemory = true
			cluster, err := embedded.Start(layout.opts)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(cluster.Close)
			topic, err := cluster.ScriptTopic("years", embedded.TopicOptions{})
			for offset := int64(0); offset < segments && err == nil; offset++ {
				err = topic.Partition(0).Append(batchtest.Batch{BaseOffset: offset, Records: []batchtest.Record{{Timestamp: firstTime + offset}}}.Bytes())
			}
			if err == nil {
				err = cluster.Tier("years", embedded.TierOptions{SegmentBytes: 1})
			}
			if err != nil {
				t.Fatal(err)
			}
			store := memstore.Faulty(cluster.Store(), func(string, int64, int64) memstore.Fault { return memstore.Fault{Delay: roundTrip} })

			measure := func(locator string, opts ...kgo.Opt) {
				for _, start := range []struct {
					name   string
					at     kgo.Offset
					offset int64
				}{
					{"The log's start", kgo.NewOffset().AtStart(), 0},
					{"The last offset", kgo.NewOffset().At(segments - 1), segments - 1},
					{"The last time", kgo.NewOffset().AfterMilli(firstTime + segments - 1), segments - 1},
				} {
					began, reads, lists := time.Now(), cluster.Store().Reads(), cluster.Store().Lists()
					client := polltest.NewClient(t, cluster.ReaderOver(store), cluster.ClientOpts(),
						append(opts, kgo.ConsumeTopics("years"), kgo.ConsumeStartOffset(start.at), consumer.Until(kgo.NewOffset().At(start.offset+1)))...)
					if got := client.PollRecords(t.Context(), 1).Records(); len(got) != 1 || got[0].Offset != start.offset {
						t.Fatalf("%s, by %s: got %v", start.name, locator, got)
					}
					fmt.Printf("| `%s` | `%s` | %s | %.2f | %d | %d |\n", layout.name, locator, start.name,
						time.Since(began).Seconds(), cluster.Store().Reads()-reads, cluster.Store().Lists()-lists)
					client.Close()
				}
			}
			if layout.name == "aiven" {
				measure("metadata-topic")
			}
			cluster.Deny(segmeta.Topic, embedded.DenyRead)
			measure("listing")
			measure("no-broker", consumer.NoBroker())
		})
	}
}
