package cli

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// appendJSON appends a record as one line.
func appendJSON(b []byte, r *kgo.Record) []byte {
	b = appendJSONBytes(append(b, `{"topic":`...), []byte(r.Topic))
	b = strconv.AppendInt(append(b, `,"partition":`...), int64(r.Partition), 10)
	b = strconv.AppendInt(append(b, `,"offset":`...), r.Offset, 10)
	b = strconv.AppendInt(append(b, `,"leader_epoch":`...), int64(r.LeaderEpoch), 10)
	millis := int64(-1) // as Kafka has it for message format 0
	if r.Attrs.TimestampType() >= 0 {
		millis = r.Timestamp.UnixMilli()
	}
	b = strconv.AppendInt(append(b, `,"timestamp":`...), millis, 10)
	b = appendJSONBytes(append(b, `,"key":`...), r.Key)
	b = appendJSONBytes(append(b, `,"value":`...), r.Value)
	b = append(b, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendJSONBytes(append(b, `{"key":`...), []byte(h.Key))
		b = append(appendJSONBytes(append(b, `,"value":`...), h.Value), '}')
	}
	return append(b, "]}\n"...)
}

func appendJSONBytes(b, data []byte) []byte {
	switch {
	case data == nil:
		return append(b, "null"...)
	case !utf8.Valid(data):
		return append(base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), data), `"}`...)
	}
	b = append(b, '"')
	for len(data) > escapePiece {
		b, data = appendEscaped(b, data[:escapePiece]), data[escapePiece:]
	}
	return append(appendEscaped(b, data), '"')
}

const (
	// escapePiece bounds the room that is reserved for the worst case.
	escapePiece = 4 << 10

	eachByte = 0x0101010101010101
)

// escapes holds what each byte becomes: up to six bytes, and in the highest
// their number.
var escapes = func() (table [256]uint64) {
	short := map[int]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`}
	for c := range table {
		text, ok := short[c]
		switch {
		case ok:
		case c < ' ':
			text = `\u00` + strconv.FormatInt(int64(c>>4), 16) + strconv.FormatInt(int64(c&15), 16)
		default:
			text = string([]byte{byte(c)})
		}
		word := [8]byte{7: byte(len(text))}
		copy(word[:], text)
		table[c] = binary.LittleEndian.Uint64(word[:])
	}
	return table
}()

// appendEscaped copies eight plain bytes at a time. It takes others through the
// table with no branch, since values that are themselves JSON are full of quotes.
func appendEscaped(b, text []byte) []byte {
	n := len(b)
	b = slices.Grow(b, 6*len(text)+8)
	b = b[:cap(b)]
	put := func(c byte) {
		binary.LittleEndian.PutUint64(b[n:n+8:n+8], escapes[c])
		n += int(escapes[c] >> 56)
	}
	for ; len(text) >= 8; text = text[8:] {
		// A borrow sets the high bit of a control character, a quote or a backslash.
		word := binary.LittleEndian.Uint64(text)
		borrows := (word - ' '*eachByte) | (word ^ '"'*eachByte - eachByte) | (word ^ '\\'*eachByte - eachByte)
		if borrows&^word&(0x80*eachByte) == 0 {
			binary.LittleEndian.PutUint64(b[n:], word)
			n += 8
			continue
		}
		put(text[0])
		put(text[1])
		put(text[2])
		put(text[3])
		put(text[4])
		put(text[5])
		put(text[6])
		put(text[7])
	}
	for _, c := range text {
		put(c)
	}
	return b[:n]
}
