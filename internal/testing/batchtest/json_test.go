package batchtest

import (
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestJSONValueCompressesAsDocumented(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{100, 1024} {
		var b Batch
		for range 64 << 10 / size {
			v := JSONValue(r, size)
			if len(v) != size {
				t.Fatalf("got %d bytes, want %d", len(v), size)
			}
			b.Records = append(b.Records, Record{Value: v})
		}
		plain := len(b.Bytes())
		b.Codec = kgo.CodecLz4
		ratio := float64(plain) / float64(len(b.Bytes()))
		t.Logf("%d B values shrink %.2f times", size, ratio)
		if ratio < 2.1 || ratio > 2.8 {
			t.Error("want about 2.4")
		}
	}
}
