package cli

import (
	"encoding/base64"
	"encoding/binary"
	"math/bits"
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
	if !r.Timestamp.IsZero() {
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

// appendEscaped copies eight bytes at a time, and keeps those before the first
// that needs an escape.
func appendEscaped(b, text []byte) []byte {
	n := len(b)
	b = slices.Grow(b, 6*len(text)+8)
	b = b[:cap(b)]
	for len(text) > 0 {
		if len(text) >= 8 {
			word := binary.LittleEndian.Uint64(text)
			binary.LittleEndian.PutUint64(b[n:], word)
			// A byte's high bit is set by a borrow if the byte is below a space, a
			// quote or a backslash. Only the lowest such bit can be trusted.
			borrows := (word - ' '*eachByte) | (word ^ '"'*eachByte - eachByte) | (word ^ '\\'*eachByte - eachByte)
			special := borrows &^ word & (0x80 * eachByte)
			if special == 0 {
				n, text = n+8, text[8:]
				continue
			}
			plain := bits.TrailingZeros64(special) / 8
			n, text = n+plain, text[plain:]
		}
		escape := escapes[text[0]]
		binary.LittleEndian.PutUint64(b[n:], escape)
		n, text = n+int(escape>>56), text[1:]
	}
	return b[:n]
}
