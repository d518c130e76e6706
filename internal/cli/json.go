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

// appendJSON adds a line for each record.
func appendJSON(to *block, p *kgo.FetchPartition) {
	var (
		e    escaper
		head lineHead
	)
	b := to.text
	for _, r := range p.Records {
		b = append(b, head.of(r, &e)...)
		b = e.appendBytes(b, r.Key)
		b = e.appendBytes(append(b, `,"value":`...), r.Value)
		b = append(b, `,"headers":[`...)
		for i, h := range r.Headers {
			if i > 0 {
				b = append(b, ',')
			}
			b = e.appendBytes(append(b, `{"key":`...), []byte(h.Key))
			b = append(e.appendBytes(append(b, `,"value":`...), h.Value), '}')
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

func (h *lineHead) of(r *kgo.Record, e *escaper) []byte {
	millis := int64(-1) // as Kafka has it for message format 0
	if r.Attrs.TimestampType() >= 0 {
		millis = r.Timestamp.UnixMilli()
	}
	if h.text != nil && h.epoch == r.LeaderEpoch && h.offset.change(h.text, r.Offset) && h.millis.change(h.text, millis) {
		return h.text
	}
	b := e.appendBytes(append(h.text[:0], `{"topic":`...), []byte(r.Topic))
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

const (
	// Text is escaped in pieces of escapePiece bytes, and searched in strides of stride.
	escapePiece = 4 << 10
	stride      = 64

	eachByte = 0x0101010101010101
)

// An escaper writes bytes as JSON.
type escaper struct {
	// padded holds a piece, with room to read past its end.
	padded [escapePiece + 2*stride]byte
}

func (e *escaper) appendBytes(b, data []byte) []byte {
	switch {
	case data == nil:
		return append(b, "null"...)
	case !utf8.Valid(data):
		return append(base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), data), `"}`...)
	}
	b = append(b, '"')
	for len(data) > 0 {
		n := copy(e.padded[:escapePiece], data)
		b, data = e.appendPiece(b, n), data[n:]
	}
	return append(b, '"')
}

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

// appendPiece escapes the first size bytes of padded. Values that are themselves JSON are
// full of quotes, so it finds all of a stride's at once, and does not branch on each byte.
func (e *escaper) appendPiece(b []byte, size int) []byte {
	const room = 8 * stride // a power of two, above what a stride can become
	n := len(b)
	b = slices.Grow(b, 6*size+room+stride)
	b = b[:cap(b)]
	for at := 0; at < size; at += stride {
		in, out := (*[2 * stride]byte)(e.padded[at:]), (*[room + stride]byte)(b[n:])
		length := uint(min(size-at, stride))
		var from, to uint // the masks below change nothing, but spare the bounds checks
		for marks := markEscapes(in) & (1<<length - 1); marks != 0; marks &= marks - 1 {
			next := uint(bits.TrailingZeros64(marks))
			move(out[to%room:], in[from%stride:], next-from)
			escape := escapes[in[next%stride]]
			to += next - from
			binary.LittleEndian.PutUint64(out[to%room:], escape)
			from, to = next+1, to+uint(escape>>56)
		}
		move(out[to%room:], in[from%stride:], length-from)
		n += int(to + length - from)
	}
	return b[:n]
}

// move copies at least n bytes, of at most a stride. Fixed sizes compile to a few instructions.
func move(to, from []byte, n uint) {
	*(*[16]byte)(to) = [16]byte(from)
	*(*[16]byte)(to[16:]) = [16]byte(from[16:])
	if n > 32 {
		*(*[16]byte)(to[32:]) = [16]byte(from[32:])
		*(*[16]byte)(to[48:]) = [16]byte(from[48:])
	}
}

// markEscapes returns a bit for each byte of a stride. It is set for a control character, a
// quote or a backslash, and sometimes for the byte after one.
func markEscapes(in *[2 * stride]byte) uint64 {
	return markWord(in[0:]) | markWord(in[8:])<<8 | markWord(in[16:])<<16 | markWord(in[24:])<<24 |
		markWord(in[32:])<<32 | markWord(in[40:])<<40 | markWord(in[48:])<<48 | markWord(in[56:])<<56
}

func markWord(in []byte) uint64 {
	// Flipping one bit puts the quote just above the control characters. A byte that is
	// marked then borrows in a subtraction, and the product gathers the borrows.
	word := binary.LittleEndian.Uint64(in)
	borrows := (word ^ 2*eachByte - '!'*eachByte) | (word ^ '\\'*eachByte - eachByte)
	return borrows &^ word & (0x80 * eachByte) * 0x0002040810204081 >> 56
}
