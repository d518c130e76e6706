package upload

import (
	"encoding/binary"
	"fmt"

	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// indexInterval is the default of Kafka's index.interval.bytes.
const indexInterval = 4096

// Index builds the indexes of a rolled segment as a broker does. maxTimestamp
// is -1 if no batch has a timestamp. It indexes a damaged log up to the first
// header that it cannot read.
func Index(log []byte, startOffset int64) (offsetIndex, timeIndex []byte, maxTimestamp int64) {
	maxTimestamp = -1
	indexedTimestamp := maxTimestamp
	var offsetOfMax int64
	addTime := func() {
		if maxTimestamp > indexedTimestamp {
			timeIndex = binary.BigEndian.AppendUint64(timeIndex, uint64(maxTimestamp))
			timeIndex = binary.BigEndian.AppendUint32(timeIndex, uint32(offsetOfMax-startOffset))
			indexedTimestamp = maxTimestamp
		}
	}
	for pos, indexedPos := 0, 0; pos < len(log); {
		header, err := recordbatch.ParseHeader(log[pos:])
		if err != nil {
			break
		}
		if header.MaxTimestamp > maxTimestamp {
			maxTimestamp, offsetOfMax = header.MaxTimestamp, header.LastOffset
		}
		if pos-indexedPos > indexInterval {
			offsetIndex = binary.BigEndian.AppendUint32(offsetIndex, uint32(header.LastOffset-startOffset))
			offsetIndex = binary.BigEndian.AppendUint32(offsetIndex, uint32(pos))
			indexedPos = pos
			addTime()
		}
		pos += header.Size
	}
	addTime()
	return offsetIndex, timeIndex, maxTimestamp
}

// TxnIndex returns a transaction index. It is nil if there are no entries, as a
// broker creates the file with the first abort.
func TxnIndex(entries []recordbatch.TxnEntry) []byte {
	var index []byte
	for _, e := range entries {
		index = binary.BigEndian.AppendUint16(index, 0) // version
		for _, field := range []int64{e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset} {
			index = binary.BigEndian.AppendUint64(index, uint64(field))
		}
	}
	return index
}

// EpochIndex returns a leader epoch checkpoint. A broker puts in it all of the
// partition's epochs up to the segment's end.
func EpochIndex(epochs []remotereader.EpochStart) []byte {
	index := fmt.Appendf(nil, "0\n%d\n", len(epochs))
	for _, e := range epochs {
		index = fmt.Appendf(index, "%d %d\n", e.Epoch, e.Offset)
	}
	return index
}
