package rawfetch

import (
	"encoding/binary"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// withEnvelopes returns the parts of a Fetch response in which each partition's
// batches are in an envelope. The batches are not copied. A response that does
// not parse is left for franz-go to refuse.
func withEnvelopes(response []byte, version int16) (parts [][]byte) {
	parsed := kmsg.FetchResponse{Version: version}
	body := kbin.Reader{Src: response[correlationSize:]}
	if parsed.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if parsed.ReadFrom(body.Src) != nil {
		return [][]byte{response}
	}
	done := 0
	for _, topic := range parsed.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			reply := ReplyOf(p)
			start, ok := positionIn(response, reply.Batches)
			if !ok {
				continue
			}
			head, tail := reply.envelope()
			oldLength := encodeLength(len(p.RecordBatches), parsed.IsFlexible())
			newLength := encodeLength(len(head)+len(reply.Batches)+len(tail), parsed.IsFlexible())
			parts = append(parts, response[done:start-len(oldLength)], newLength, head, reply.Batches, tail)
			done = start + len(p.RecordBatches)
		}
	}
	return append(parts, response[done:])
}

// positionIn returns where part begins in whole, if it is a slice of it and not
// empty. kmsg returns a response's batches as such slices.
func positionIn(whole, part []byte) (int, bool) {
	position := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return int(position), len(part) > 0 && position < uintptr(len(whole))
}

func encodeLength(n int, flexible bool) []byte {
	if flexible {
		return binary.AppendUvarint(nil, uint64(n)+1)
	}
	return binary.BigEndian.AppendUint32(nil, uint32(n))
}
