package dropin

import (
	"bytes"
	"crypto/rand"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/franz"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// franz.TimestampKeeper relies on this, for batches that compress and for those that do not.
func TestKgoProducesTheRecordsThatItsCompressorReturns(t *testing.T) {
	cluster, err := embedded.Start(embedded.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	if _, err := cluster.CreateTopic("stamps", 1); err != nil {
		t.Fatal(err)
	}
	lz4, _ := kgo.DefaultCompressor(kgo.Lz4Compression())
	keeper := franz.NewTimestampKeeper(lz4)
	producer, err := kgo.NewClient(append(cluster.ClientOpts(), kgo.WithCompressor(keeper), kgo.ManualFlushing())...)
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()

	noise := make([]byte, 1000)
	_, _ = rand.Read(noise)
	var want []kgo.Record
	for _, batch := range [][]int64{{math.MaxInt64}, {-1, 1767312000000000, 0, math.MaxInt64, time.Time{}.UnixMilli(), 1767312000000}} {
		for _, millis := range batch {
			r := kgo.Record{Topic: "stamps", Timestamp: time.UnixMilli(millis), Key: []byte{}, Value: noise, Headers: []kgo.RecordHeader{{Key: "null"}}}
			want = append(want, r)
			keeper.Protect(&r)
			producer.Produce(t.Context(), &r, nil)
		}
		if err := producer.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	got := polltest.Drain(t, polltest.NewClient(t, cluster.Reader(), cluster.ClientOpts(), kgo.ConsumeTopics("stamps"), polltest.ToEnd))[0]
	if len(got) != len(want) {
		t.Fatalf("got %d records, want %d", len(got), len(want))
	}
	for i, r := range got {
		if !r.Timestamp.Equal(want[i].Timestamp) || r.Key == nil || !bytes.Equal(r.Value, noise) || len(r.Headers) != 1 || r.Headers[0].Value != nil {
			t.Errorf("record %d has the timestamp %d, the key %#v and the headers %#v", i, r.Timestamp.UnixMilli(), r.Key, r.Headers)
		}
	}
}
