package batchtest

import (
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Legacy returns the records as a message set of magic 0 or 1: one wrapper if
// the batch has a codec, and otherwise one message for each record. What those
// formats cannot hold, such as headers and epochs, is left out.
func (b Batch) Legacy(magic int8) []byte {
	var attrs int8
	if b.LogAppendTime && magic == 1 {
		attrs = attrLogAppendTime
	}
	base, innerAttrs := b.BaseOffset, attrs
	if b.Codec != kgo.CodecNone && magic == 1 {
		base, innerAttrs = 0, 0
	}

	var set []byte
	delta, maxTimestamp := int32(-1), int64(-1)
	for _, r := range b.Records {
		delta = r.deltaAfter(delta)
		maxTimestamp = max(maxTimestamp, r.Timestamp)
		set = append(set, message(magic, innerAttrs, base+int64(delta), r)...)
	}
	if b.Codec == kgo.CodecNone {
		return set
	}
	wrapper := Record{Timestamp: maxTimestamp, Value: Compress(b.Codec, set)}
	return message(magic, attrs|int8(b.Codec), b.BaseOffset+int64(delta), wrapper)
}

func message(magic, attrs int8, offset int64, r Record) []byte {
	if magic == 0 {
		m := kmsg.MessageV0{Offset: offset, Attributes: attrs, Key: r.Key, Value: r.Value}
		return Seal(m.AppendTo(nil))
	}
	m := kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: attrs, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
	return Seal(m.AppendTo(nil))
}
