package logformat

import (
	"errors"
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire"
)

// A Decoder builds the records of one partition, as recordbatch.Decoder describes.
type Decoder struct {
	Topic     string
	Partition int32

	// Decompressor, if not nil, replaces the built-in codecs, and is also given
	// the codec IDs that Kafka leaves undefined. Its output is copied to the slab,
	// unless it is a [Codecs].
	Decompressor kgo.Decompressor
}

// Decode verifies one whole batch and appends its records with
// from <= offset < until to dst.Records, control records included. After an
// error dst.Records is as it was. As in the Java consumer, a record is passed
// over unless its offset is above those of all the records before it.
//
// Keys and values point into batch, or into dst if the batch is compressed.
func (d *Decoder) Decode(dst *Slab, batch []byte, from, until int64) error {
	var h Header
	if err := h.parseVerified(batch); err != nil {
		return err
	}
	before := len(dst.Records)
	var err error
	if h.Magic == 2 {
		err = d.decodeBatch(dst, &h, batch[HeaderSize:], from, until)
	} else {
		err = d.decodeLegacy(dst, &h, batch, from, until)
	}
	if err != nil {
		dst.Records = dst.Records[:before]
		return inBatch(h.BaseOffset, err)
	}
	return nil
}

// A record is, in varints but for the one byte of attributes:
//
//	length | attributes | timestampDelta | offsetDelta | keyLength key | valueLength value | headerCount | headers
//
// and a header is:
//
//	keyLength key | valueLength value
const (
	minRecordSize = 7
	minHeaderSize = 2
)

func (d *Decoder) decodeBatch(dst *Slab, h *Header, body []byte, from, until int64) error {
	from, until = max(from, h.BaseOffset), min(until, h.LastOffset+1)
	if from >= until || h.Count == 0 && len(body) == 0 {
		return nil
	}
	if h.Count > wire.MaxRecords {
		return unsupportedf("%d records are past the limit of %d", h.Count, wire.MaxRecords)
	}
	most, inflated := int(min(int64(h.Count), until-from)), 0
	if h.Compressed() {
		var err error
		if body, err = d.decompress(dst, h.codec(), body, wire.MaxDecompressedSize); err != nil {
			if full, ok := errors.AsType[*SlabFullError](err); ok {
				full.Records = min(most, full.DecompressedBytes/minRecordSize)
			}
			return err
		}
		inflated = len(body)
	}
	if int(h.Count) > len(body)/minRecordSize {
		return corruptf("%d records cannot fit in %d bytes", h.Count, len(body))
	}

	var records []kgo.Record
	n, err := 0, errNoRoom
	if dst.records.ensure(most, dst) {
		records = dst.records.free()[:most]
		n, err = d.decodeRecords(dst, records, h, body, from, until)
	}
	if errors.Is(err, errNoRoom) {
		return &SlabFullError{Records: most, Headers: countHeaders(body), DecompressedBytes: inflated}
	} else if err != nil {
		return err
	}
	dst.records.use(n)
	before := len(dst.Records)
	dst.Records = slices.Grow(dst.Records, n)[:before+n]
	for i, pointers := 0, dst.Records[before:]; i < len(pointers); i++ {
		pointers[i] = &records[i]
	}
	return nil
}

// errNoRoom means that the slab's limit leaves no room for records or headers.
var errNoRoom = errors.New("no room in the slab")

// countHeaders counts those of all the records of body, up to a malformed one.
func countHeaders(body []byte) (headers int) {
	for pos := 0; pos < len(body); {
		n, i := varint(body, pos, bits32)
		var b []byte
		b, pos = span(body, i, n)
		_, _, _, _, count, i := longFields(b)
		if i < 0 || count < 0 || count > int64((len(b)-i)/minHeaderSize) {
			break
		}
		headers += int(count)
	}
	return min(headers, wire.MaxHeaders)
}

// decodeRecords checks every record of body, stores those within the range in
// out, and returns their number.
func (d *Decoder) decodeRecords(dst *Slab, out []kgo.Record, h *Header, body []byte, from, until int64) (int, error) {
	var (
		attrs      = recordAttrs(uint8(h.Attributes) &^ attrNoTimestamp)
		createTime = h.Attributes&attrLogAppendTime == 0
		millis     = h.MaxTimestamp
		timestamp  = time.UnixMilli(millis)
		kept, pos  int
		allHeaders int64
	)
	for index := range h.Count {
		n, i := shortVarint(body, pos)
		if i < 0 {
			n, i = varint(body, pos, bits32)
		}
		var b []byte
		b, pos = span(body, i, n)

		timeDelta, i := shortVarint(b, 1)
		offsetDelta, i := shortVarint(b, i)
		n, i = shortVarint(b, i)
		key, i := span(b, i, n)
		n, i = shortVarint(b, i)
		value, i := span(b, i, n)
		headerCount, i := shortVarint(b, i)
		if i < 0 {
			if timeDelta, offsetDelta, key, value, headerCount, i = longFields(b); i < 0 {
				return 0, corruptf("record %d of %d is cut short or has a bad length", index, h.Count)
			}
		}

		offset := h.BaseOffset + offsetDelta
		if offset > h.LastOffset {
			// Refuse it: the Java consumer would skip some later records, and which ones
			// depends on where its fetches end.
			return 0, corruptf("record %d has offset %d, outside %d to %d", index, offset, h.BaseOffset, h.LastOffset)
		}

		var headers []kgo.RecordHeader
		if headerCount != 0 {
			if headerCount < 0 || headerCount > int64((len(b)-i)/minHeaderSize) {
				return 0, corruptf("record %d: %d headers cannot fit in %d bytes", index, headerCount, len(b)-i)
			}
			if allHeaders += headerCount; allHeaders > wire.MaxHeaders {
				return 0, unsupportedf("headers are past the limit of %d", wire.MaxHeaders)
			}
			if !dst.headers.ensure(int(headerCount), dst) {
				return 0, errNoRoom
			}
			headers = dst.headers.take(int(headerCount))
			if i = decodeHeaders(headers, &dst.keys, b, i); i < 0 {
				return 0, corruptf("record %d has a header with a bad length", index)
			}
		}
		if i != len(b) {
			return 0, corruptf("record %d has %d bytes left over", index, len(b)-i)
		}
		if offset < from {
			continue
		}
		// A broker does not check the offsets within an uncompressed batch, so they may repeat.
		if from = offset + 1; offset >= until {
			continue
		}

		if createTime && h.BaseTimestamp+timeDelta != millis {
			millis = h.BaseTimestamp + timeDelta
			timestamp = time.UnixMilli(millis)
		}
		// Field by field, since assigning a literal builds it and then copies it.
		r := &out[kept]
		kept++
		r.Key, r.Value, r.Headers = key, value, headers
		r.Timestamp = timestamp
		r.Topic, r.Partition = d.Topic, d.Partition
		r.Attrs = attrs
		r.ProducerEpoch, r.ProducerID = h.ProducerEpoch, h.ProducerID
		r.LeaderEpoch, r.Offset = h.LeaderEpoch, offset
		r.Context = nil
	}
	if pos != len(body) {
		return 0, corruptf("%d bytes follow the last of %d records", len(body)-pos, h.Count)
	}
	return kept, nil
}

// longFields reads a record up to its headers, whatever the size of its varints.
// Kafka takes any negative length of a key or value for null.
func longFields(b []byte) (timeDelta, offsetDelta int64, key, value []byte, headerCount int64, i int) {
	if timeDelta, i = varint(b, 1, bits64); i == 11 && b[10] > 1 { // a tenth byte has room for one bit
		i = -1
	}
	offsetDelta, i = varint(b, i, bits32)
	n, i := varint(b, i, bits32)
	key, i = span(b, i, max(n, -1))
	n, i = varint(b, i, bits32)
	value, i = span(b, i, max(n, -1))
	headerCount, i = varint(b, i, bits32)
	return timeDelta, offsetDelta, key, value, headerCount, i
}

// decodeHeaders fills out from b[i:] and returns the next position, or -1.
func decodeHeaders(out []kgo.RecordHeader, keys *keyTable, b []byte, i int) int {
	for place := range out {
		var (
			n          int64
			key, value []byte
		)
		n, i = varint(b, i, bits32)
		key, i = span(b, i, n)
		n, i = varint(b, i, bits32)
		value, i = span(b, i, max(n, -1))
		if i < 0 || key == nil {
			return -1
		}
		out[place].Key, out[place].Value = keys.intern(key, place), value
	}
	return i
}

// recordAttrs converts the stored byte, which is all that a kgo.RecordAttrs
// holds. kgo.NewRecordAttrs cannot set the delete horizon bit, which franz-go's
// own decoder keeps.
func recordAttrs(stored uint8) kgo.RecordAttrs {
	_ = [1]byte{}[unsafe.Sizeof(kgo.RecordAttrs{})-1] // stops the build if the type grows
	return *(*kgo.RecordAttrs)(unsafe.Pointer(&stored))
}

// FirstKey returns the key of the first of some uncompressed records, or nil
// if that is malformed.
func FirstKey(records []byte) []byte {
	n, i := varint(records, 0, bits32)
	record, _ := span(records, i, n)
	_, i = varint(record, 1, bits64) // timestamp delta
	_, i = varint(record, i, bits32) // offset delta
	n, i = varint(record, i, bits32)
	key, _ := span(record, i, n)
	return key
}
