package recordbatch_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/recordbatch"
)

// jsonBatches returns batches of 512 records with 100-byte values, about 64 KiB each.
func jsonBatches(n int, codec kgo.CompressionCodecType, headers int) (batches [][]byte) {
	r := rand.New(rand.NewPCG(1, 2))
	for i := range int64(n) {
		b := batchtest.Batch{BaseOffset: i * 512, Codec: codec}
		for j := range int64(512) {
			record := batchtest.Record{
				Timestamp: 1.7e12 + (b.BaseOffset+j)/4,
				Key:       fmt.Appendf(nil, "%08d", r.IntN(1e8)),
				Value:     batchtest.JSONValue(r, 100),
			}
			for h := range headers {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: fmt.Sprint("header-", h), Value: []byte("value")})
			}
			b.Records = append(b.Records, record)
		}
		batches = append(batches, b.Bytes())
	}
	return batches
}

// BenchmarkDecode takes turns between a reused slab and kgo.ProcessFetchPartition
// on the same 1 MiB, and reports medians over the turns. A turn is long enough
// to include garbage collection; run with -cpu 1 to keep that on the timed core.
func BenchmarkDecode(b *testing.B) {
	for _, c := range []struct {
		name    string
		codec   kgo.CompressionCodecType
		headers int
	}{
		{"none", kgo.CodecNone, 0},
		{"lz4", kgo.CodecLz4, 0},
		{"snappy", kgo.CodecSnappy, 0},
		{"zstd", kgo.CodecZstd, 0},
		{"gzip", kgo.CodecGzip, 0},
		{"none-2-headers", kgo.CodecNone, 2},
	} {
		b.Run(c.name, func(b *testing.B) {
			batches := jsonBatches(16, c.codec, c.headers)
			log := bytes.Join(batches, nil)
			batches = split(b, log)
			var slab recordbatch.Slab
			requireAsFranzGo(b, decodeAll(b, &slab, batches...), log)

			// A tiny heap would be collected all the time, at kgo's expense.
			ballast := make([]byte, 16<<20)
			turn := func(decode func()) float64 {
				const rounds = 16
				start := time.Now()
				for range rounds {
					decode()
				}
				return float64(time.Since(start)) / float64(rounds*len(slab.Records))
			}
			var ours, theirs, ratios []float64
			for b.Loop() {
				our := turn(func() {
					slab.Reset()
					decodeAll(b, &slab, batches...)
				})
				their := turn(func() { _, _ = franzGo(log) })
				ours, theirs, ratios = append(ours, our), append(theirs, their), append(ratios, their/our)
			}
			runtime.KeepAlive(ballast)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ours), "ns/record")
			b.ReportMetric(median(theirs), "kgo-ns/record")
			b.ReportMetric(median(ratios), "speedup")
		})
	}
}

func median(x []float64) float64 {
	slices.Sort(x)
	return x[len(x)/2]
}
