package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
)

// The same batch is tiered and then on the broker. It has timestamps that
// franz-go wraps, one that is Go's zero time, and bytes after its gzip stream.
func TestUnusualBatches(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 0)
	p := w.topic.Partition(0)
	stamps := []int64{firstMillis * 1000, firstMillis * 1_000_000, math.MaxInt64, -62135596800000}
	b := batchtest.Batch{Codec: kgo.CodecGzip}
	for _, stamp := range stamps {
		b.Records = append(b.Records, batchtest.Record{Timestamp: stamp})
	}
	stored := batchtest.Seal(append(b.Bytes(), make([]byte, 30)...))
	must(t, p.Append(batchtest.At(stored, p.State().End)))
	must(t, p.Tier(embedded.TierOptions{}))
	must(t, p.Append(batchtest.At(stored, p.State().End)))
	stamps = append(stamps, stamps...)

	// All of the first 20 records are older than this.
	consume := w.consume.with("--from", "2026-02-01", "--until", "end")
	var got []int64
	for _, r := range parse(consume.run(t).want(0))[0] {
		got = append(got, r.Timestamp.UnixMilli())
	}
	if !slices.Equal(got, stamps) {
		t.Errorf("JSON has the timestamps %v, want %v", got, stamps)
	}
	if got := strings.Fields(consume.with("--format", `%d\n`).run(t).want(0).stdout); fmt.Sprint(got) != fmt.Sprint(stamps) {
		t.Errorf("a layout has the timestamps %v, want %v", got, stamps)
	}
	w.check().as("verify").run(t).want(0)
}
