package cli

import (
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// appendJSON adds a line for each record.
func appendJSON(to *block, p *kgo.FetchPartition) {
	var head lineHead
	b := to.text
	for _, r := range p.Records {
		b = append(b, head.of(r)...)
		b = appendJSONBytes(b, r.Key)
		b = appendJSONBytes(append(b, `,"value":`...), r.Value)
		b = append(b, `,"headers":[`...)
		for i, h := range r.Headers {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSONBytes(append(b, `{"key":`...), []byte(h.Key))
			b = append(appendJSONBytes(append(b, `,"value":`...), h.Value), '}')
		}
		b = append(b, "]}\n"...)
		to.ends = append(to.ends, len(b))
	}
	to.text = b
}

// A lineHead is the text of a line up to its key. From one record of a partition to the
// next, often only the last digits of the offset and the timestamp change.
type lineHead struct {
	text           []byte
	offset, millis number
	epoch          int32
}

// A number is written in a lineHead, just before the position end.
type number struct {
	value int64
	end   int
}

func (h *lineHead) of(r *kgo.Record) []byte {
	millis := int64(-1) // as Kafka has it for message format 0
	if r.Attrs.TimestampType() >= 0 {
		millis = r.Timestamp.UnixMilli()
	}
	if h.text != nil && h.epoch == r.LeaderEpoch && h.offset.change(h.text, r.Offset) && h.millis.change(h.text, millis) {
		return h.text
	}
	b := appendJSONBytes(append(h.text[:0], `{"topic":`...), []byte(r.Topic))
	b = strconv.AppendInt(append(b, `,"partition":`...), int64(r.Partition), 10)
	b = strconv.AppendInt(append(b, `,"offset":`...), r.Offset, 10)
	h.offset = number{r.Offset, len(b)}
	b = strconv.AppendInt(append(b, `,"leader_epoch":`...), int64(r.LeaderEpoch), 10)
	b = strconv.AppendInt(append(b, `,"timestamp":`...), millis, 10)
	h.millis = number{millis, len(b)}
	h.text, h.epoch = append(b, `,"key":`...), r.LeaderEpoch
	return h.text
}

// change rewrites the digits that differ. It returns false, and may leave the text wrong,
// if the new value would not take the same room.
func (n *number) change(text []byte, value int64) bool {
	for i, was, is := n.end-1, n.value, value; was != is; i, was, is = i-1, was/10, is/10 {
		if was <= 0 || is <= 0 {
			return false
		}
		text[i] = '0' + byte(is%10)
	}
	n.value = value
	return true
}

func appendJSONBytes(b, data []byte) []byte {
	if data == nil {
		return append(b, "null"...)
	}
	if utf8.Valid(data) {
		return append(appendEscaped(append(b, '"'), data), '"')
	}
	return append(base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), data), `"}`...)
}
