// Package kip1248 carries the fields of KIP-1248 in tagged fields of Fetch v12
// and later. The encoding is provisional: ktier's gateway speaks it, and no
// released broker does. docs/kip-1248.md specifies it.
//
// Kafka numbers its own tags from 0 and skips unknown ones, so a stock broker
// treats a tagged request as an ordinary fetch.
package kip1248

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/message"
	"github.com/ktier/ktier/remotereader"
)

// FormatApacheKafkaV1 names the segment format that Kafka writes today.
const FormatApacheKafkaV1 = "ApacheKafkaV1"

// As in Kafka, each struct numbers its tags on its own.
const (
	tagRequested = 12480 // request: RemoteLogSegmentLocationRequested
	tagFormats   = 12481 // request: SupportedStorageFormatVersions
	tagSupported = 12480 // response: RemoteLogSegmentLocationSupported
	tagLocation  = 12480 // response partition: RemoteLogSegmentLocation

	tagAbortedOmitted = 0 // location: AbortedTransactionsOmitted
	tagTxnIndexEmpty  = 1 // location: TxnIndexEmpty
)

// A Location tells a consumer where in object storage its fetch offset lies.
type Location struct {
	SegmentID      remotereader.UUID
	CustomMetadata []byte

	// Format is the segment's format, one of those that the request listed.
	Format string

	// StartOffset and EndOffset, both inclusive, Size and MaxTimestamp are the
	// segment's own, as in remotereader.Segment.
	StartOffset, EndOffset, Size, MaxTimestamp int64

	// LastOffset is the last offset that may be read from the segment:
	// EndOffset clipped to the leader's lineage and to the high watermark, or
	// to the last stable offset under read_committed.
	LastOffset int64

	// Position is a batch boundary at or before the batch that holds the fetch
	// offset. It comes from the offset index, so it is only a hint. It is -1
	// if the consumer must read that index itself.
	Position int64

	// AbortedOmitted is true if the reply's AbortedTransactions says nothing, so
	// that the consumer must decide transactions itself.
	AbortedOmitted bool

	// TxnIndexEmpty is true if the segment is known to hold no abort marker.
	TxnIndexEmpty bool
}

// SetRequest asks for locations of segments in any of the given formats. Below
// Fetch v12 the tags are not sent.
func SetRequest(req *kmsg.FetchRequest, formats ...string) {
	list := kbin.AppendCompactArrayLen(nil, len(formats))
	for _, format := range formats {
		list = kbin.AppendCompactString(list, format)
	}
	req.UnknownTags.Set(tagRequested, []byte{1})
	req.UnknownTags.Set(tagFormats, list)
}

// ParseRequest reports whether req asks for locations, and in which formats.
func ParseRequest(req *kmsg.FetchRequest) (formats []string, requested bool, err error) {
	flag, ok := message.Tag(&req.UnknownTags, tagRequested)
	if ok && len(flag) != 1 {
		return nil, false, fmt.Errorf("KIP-1248 request flag has %d bytes, want 1", len(flag))
	}
	if !ok || flag[0] == 0 {
		return nil, false, nil
	}
	list, ok := message.Tag(&req.UnknownTags, tagFormats)
	if !ok {
		return nil, true, nil
	}
	r := kbin.Reader{Src: list}
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		formats = append(formats, r.CompactString())
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, false, errors.New("KIP-1248 format list is malformed")
	}
	return formats, true, nil
}

// Announce marks resp as coming from a broker that gives locations. A broker
// does so in every reply to a request that asks for them.
func Announce(resp *kmsg.FetchResponse) { resp.UnknownTags.Set(tagSupported, []byte{1}) }

// Announced reports whether resp comes from a broker that gives locations.
func Announced(resp *kmsg.FetchResponse) bool { return isSet(&resp.UnknownTags, tagSupported) }

// SetLocation puts l in a partition's reply.
func SetLocation(p *kmsg.FetchResponseTopicPartition, l Location) {
	b := kbin.AppendUuid(nil, l.SegmentID)
	b = kbin.AppendCompactNullableBytes(b, l.CustomMetadata)
	b = kbin.AppendCompactString(b, l.Format)
	for _, n := range []int64{l.StartOffset, l.EndOffset, l.Size, l.MaxTimestamp, l.LastOffset, l.Position} {
		b = kbin.AppendInt64(b, n)
	}
	var tags kmsg.Tags
	if l.AbortedOmitted {
		tags.Set(tagAbortedOmitted, []byte{1})
	}
	if l.TxnIndexEmpty {
		tags.Set(tagTxnIndexEmpty, []byte{1})
	}
	p.UnknownTags.Set(tagLocation, tags.AppendEach(kbin.AppendUvarint(b, uint32(tags.Len()))))
}

// ParseLocation returns the location in a partition's reply, if it has one. The
// result does not alias p.
//
// A location whose range contradicts itself is an error. The caller checks the
// format, that the range holds its fetch offset, and the position, which can be
// as wrong as the index that it came from.
func ParseLocation(p *kmsg.FetchResponseTopicPartition) (l Location, ok bool, err error) {
	data, ok := message.Tag(&p.UnknownTags, tagLocation)
	if !ok {
		return Location{}, false, nil
	}
	r := kbin.Reader{Src: data}
	l = Location{
		SegmentID:      r.Uuid(),
		CustomMetadata: bytes.Clone(r.CompactNullableBytes()),
		Format:         r.CompactString(),
		StartOffset:    r.Int64(),
		EndOffset:      r.Int64(),
		Size:           r.Int64(),
		MaxTimestamp:   r.Int64(),
		LastOffset:     r.Int64(),
		Position:       r.Int64(),
	}
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		// A malformed flag is read in the way that makes the consumer check more.
		switch tag, flag := r.Uvarint(), r.Span(int(r.Uvarint())); tag {
		case tagAbortedOmitted:
			l.AbortedOmitted = !bytes.Equal(flag, []byte{0})
		case tagTxnIndexEmpty:
			l.TxnIndexEmpty = len(flag) == 1 && flag[0] != 0
		}
	}
	switch {
	case !r.Ok() || len(r.Src) > 0:
		return Location{}, false, errors.New("KIP-1248 location is malformed")
	case l.StartOffset < 0 || l.LastOffset < l.StartOffset || l.EndOffset < l.LastOffset:
		return Location{}, false, fmt.Errorf("KIP-1248 location of segment %s has offsets %d to %d, readable to %d",
			l.SegmentID, l.StartOffset, l.EndOffset, l.LastOffset)
	case l.Size < 0:
		return Location{}, false, fmt.Errorf("KIP-1248 location of segment %s has size %d", l.SegmentID, l.Size)
	}
	return l, true, nil
}

func isSet(tags *kmsg.Tags, tag uint32) bool {
	flag, _ := message.Tag(tags, tag)
	return len(flag) == 1 && flag[0] != 0
}
