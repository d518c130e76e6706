package segmeta

import (
	"encoding/binary"
	"math/bits"

	"github.com/ktier/ktier/remotereader"
)

// PartitionFor returns the partition of the metadata topic that holds the
// records of one user partition. count, the metadata topic's partition count,
// must be positive.
func PartitionFor(topicID remotereader.UUID, partition, count int32) int32 {
	// Java's Objects.hash(low half, high half, partition): low half first.
	h := ((31+fold(topicID[8:]))*31+fold(topicID[:8]))*31 + uint32(partition)
	return int32(murmur2(h)&0x7fffffff) % count
}

// fold is Java's Long.hashCode.
func fold(half []byte) uint32 {
	return binary.BigEndian.Uint32(half) ^ binary.BigEndian.Uint32(half[4:])
}

// murmur2 is Kafka's key hash of the four big-endian bytes of word.
func murmur2(word uint32) uint32 {
	const seed, m, length = 0x9747b28c, 0x5bd1e995, 4
	k := bits.ReverseBytes32(word) * m
	k = (k ^ k>>24) * m
	x := uint32(seed ^ length)
	x = x*m ^ k
	x = (x ^ x>>13) * m
	return x ^ x>>15
}
