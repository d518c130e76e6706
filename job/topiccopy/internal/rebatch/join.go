package rebatch

import (
	"encoding/binary"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/job/input"
	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
	"github.com/ktier/ktier/recordbatch"
)

// headGrowth is the most that a record grows by when its length and its two deltas change.
const headGrowth = 2 + (binary.MaxVarintLen64 - 1) + 2

var slabs = sync.Pool{New: func() any { return &logformat.Slab{Limit: 2 * fullBatchBytes} }}

// join adds the records of a batch that could have gone whole. It does not look into their fields, which
// the broker checks. It adds none, and returns false, if their lengths, offsets or timestamps are unusual.
func (u *Builder) join(stored input.Batch, codec kgo.CompressionCodecType) bool {
	slab := slabs.Get().(*logformat.Slab)
	defer slabs.Put(slab)
	slab.Reset()
	records, err := slab.Inflate(codec, stored.Data[recordbatch.HeaderSize:])
	most := len(records) + int(stored.Count)*headGrowth
	if err != nil || recordbatch.HeaderSize+most > u.full() {
		return false
	}
	u.makeRoom(most, stored.MaxTimestamp, stored.BaseOffset)
	b := u.Open
	if b == nil {
		b = u.draft(stored.BaseTimestamp)
	}
	data, oldest, newest := b.withRecords(records, stored.Header)
	if data == nil || newest != stored.MaxTimestamp || u.target.TimeRefusal(oldest, u.now) != nil {
		return false
	}
	b.Data = data
	b.note(target.Span{Start: stored.BaseOffset, End: stored.LastOffset + 1}, newest)
	u.Open, u.epoch, u.codec = b, stored.LeaderEpoch, codec
	return true
}

// withRecords returns the batch's data with the inflated records of a stored batch after it, and the range of
// their timestamps. It is nil unless they are as many as h says, and have one offset after another. A record is:
//
//	length | attributes | timestampDelta | offsetDelta | the key, the value and the headers
func (b *Batch) withRecords(records []byte, h recordbatch.Header) (data []byte, oldest, newest int64) {
	data, oldest, newest = b.Data, math.MaxInt64, math.MinInt64
	for i := range int64(h.Count) {
		length, n := binary.Varint(records)
		if n <= 0 || length < 1 || length > int64(len(records)-n) {
			return nil, 0, 0
		}
		record := records[n+1 : n+int(length)]
		records = records[n+int(length):]
		millis, n := binary.Varint(record)
		offset, m := binary.Varint(record[max(n, 0):])
		if n <= 0 || m <= 0 || offset != i {
			return nil, 0, 0
		}
		stamp, fields := h.BaseTimestamp+millis, record[n+m:]
		oldest, newest = min(oldest, stamp), max(newest, stamp)
		data = append(appendHead(data, stamp-b.baseTimestamp, int64(b.Records)+i, len(fields)), fields...)
	}
	if len(records) > 0 {
		return nil, 0, 0
	}
	return data, oldest, newest
}
