package sim

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
)

// A template is a batch at offset 0 and time 0. Seeds copy templates and change
// their headers, since compressing would cost more than all else that they do.
type template struct {
	batchtest.Batch
	raw     []byte
	maxTime int64
	payload int64
}

type batchSize int

const (
	small      batchSize = iota // up to a few hundred bytes
	medium                      // a few KiB, so that segments have index entries
	large                       // more than a piece, and some more than a turn
	repetitive                  // large once inflated, and tiny as stored
	batchSizes
)

// largestPayload is about the most that one batch inflates to.
const largestPayload = 150 << 10

const codecs = int(kgo.CodecZstd) + 1

// A library holds templates by size, codec, and whether compaction thinned them.
type library [batchSizes][codecs][2][]*template

// newLibrary must be called outside a bubble: pooled compressors hold channels.
func newLibrary() *library {
	d := newDice(0, 0)
	noise := make([]byte, 1<<20)
	for i := range noise {
		noise[i] = "kafka tier"[d.IntN(10)]
	}
	var l library
	for size := range batchSizes {
		for codec := range codecs {
			for thinned := range 2 {
				for range [...]int{24, 12, 4, 2}[size] {
					t := newTemplate(d, noise, size, kgo.CompressionCodecType(codec), thinned == 1)
					l[size][codec][thinned] = append(l[size][codec][thinned], t)
				}
			}
		}
	}
	return &l
}

func newTemplate(d dice, noise []byte, size batchSize, codec kgo.CompressionCodecType, thinned bool) *template {
	count, total := d.between(1, 4), d.between(0, 200)
	switch size {
	case medium:
		count, total = d.between(1, 12), d.between(1<<10, 7<<10)
	case large:
		count, total = d.between(1, 30), pick[int64](d, 10<<10, 20<<10, 40<<10, 60<<10, largestPayload)
	case repetitive:
		count, total, noise = d.between(1, 30), d.between(100<<10, largestPayload), make([]byte, largestPayload+1)
	}
	if thinned && size == small && d.oneIn(3) {
		count = 0
	}
	blob := func(n int64) []byte {
		if n < 16 && d.oneIn(4) {
			return pick(d, nil, []byte{})
		}
		return noise[d.Int64N(int64(len(noise))-n):][:n]
	}
	t := &template{Batch: batchtest.Batch{Codec: codec}, payload: total}
	delta := int32(-1)
	for i := range count {
		if delta++; thinned {
			delta += d.Int32N(3)
		}
		r := batchtest.Record{OffsetDelta: delta, Key: blob(8), Value: blob(total / count)}
		if i > 0 {
			r.Timestamp = d.between(0, 9)
		}
		for h := range pick(d, 0, 0, 1, 3) {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: fmt.Sprint("h", h), Value: blob(4)})
		}
		t.Records, t.maxTime = append(t.Records, r), max(t.maxTime, r.Timestamp)
	}
	if t.LastOffset = int64(max(delta, 0)); thinned {
		t.LastOffset += d.between(0, 2)
	}
	t.raw = t.Bytes()
	return t
}

// The positions of a batch header's fields.
const (
	atBaseOffset    = 0
	atLength        = 8
	atLeaderEpoch   = 12
	atAttributes    = 21
	atLastDelta     = 23
	atBaseTimestamp = 27
	atMaxTimestamp  = 35
	atProducerID    = 43
	headerSize      = 61
)

// controlBit is set in the low byte of a marker's attributes.
const controlBit = 1 << 5

// encode returns b's bytes, apart from the leader epoch that the broker stamps.
func (b *batch) encode() []byte {
	if b.marker != undecided {
		return batchtest.Marker(b.first, 0, b.producer, b.time, b.marker == committed)
	}
	const logAppendTime, transactional = 1 << 3, 1 << 4
	raw := bytes.Clone(b.template.raw)
	put := func(at int, v int64) { binary.BigEndian.PutUint64(raw[at:], uint64(v)) }
	put(atBaseOffset, b.first)
	put(atBaseTimestamp, b.time)
	put(atMaxTimestamp, b.time+b.template.maxTime)
	put(atProducerID, b.producer)
	if b.appendTime {
		raw[atAttributes+1] |= logAppendTime
	}
	if b.transactional {
		raw[atAttributes+1] |= transactional
	}
	return batchtest.Seal(raw)
}
