package kafkalocal

import (
	"encoding/binary"
	"hash/crc32"
)

// A producer snapshot is the state of each producer at the segment's end:
//
//	       0         2         6       10
//	file:  | version | CRC-32C | count | entries ... |
//
//	       0             8       10         14           22    46
//	entry: | producer ID | epoch | sequence | last offset | ... |
const (
	snapshotVersion    = 1
	snapshotCRCEnd     = 6
	snapshotHeaderSize = 10
	snapshotEntrySize  = 46
	entryLastOffset    = 14
)

// lastProducedOffset returns the greatest offset that a snapshot names, or -1
// if it names none or is unreadable. The broker takes the snapshot when it rolls
// the segment, so the segment reaches at least that far, even after compaction.
func lastProducedOffset(snapshot []byte) int64 {
	if len(snapshot) < snapshotHeaderSize || binary.BigEndian.Uint16(snapshot) != snapshotVersion {
		return -1
	}
	crc := crc32.Checksum(snapshot[snapshotCRCEnd:], crc32.MakeTable(crc32.Castagnoli))
	count := int64(binary.BigEndian.Uint32(snapshot[snapshotCRCEnd:]))
	entries := snapshot[snapshotHeaderSize:]
	if crc != binary.BigEndian.Uint32(snapshot[2:]) || count*snapshotEntrySize != int64(len(entries)) {
		return -1
	}
	last := int64(-1)
	for ; len(entries) > 0; entries = entries[snapshotEntrySize:] {
		last = max(last, int64(binary.BigEndian.Uint64(entries[entryLastOffset:])))
	}
	return last
}
