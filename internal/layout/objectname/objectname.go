// Package objectname says under which keys the broker plugins store a segment's files. A
// key is a partition's folder, a stem that names the segment, and a suffix such as
// ".log".
package objectname

import (
	"crypto/md5"
	"fmt"
	"strconv"
	"strings"

	"github.com/ktier/ktier/remotereader"
)

// The suffixes of a segment's objects.
const (
	Log = ".log"

	// Aiven.
	Indexes  = ".indexes"
	Manifest = ".rsm-manifest"

	// LocalTieredStorage; Pinterest has the first two.
	OffsetIndex = ".index"
	TimeIndex   = ".timeindex"
	TxnIndex    = ".txnindex"
	EpochIndex  = ".leader_epoch_checkpoint"
	Snapshot    = ".snapshot"
)

// MaxEntropyBits is the most entropy bits that a Pinterest key can have: the length of
// the MD5 digest from which the uploader takes them.
const MaxEntropyBits = md5.Size * 8

const offsetDigits = 20

// Offset is the stem of a segment that has no ID. It sorts as the number does.
func Offset(offset int64) string { return fmt.Sprintf("%0*d", offsetDigits, offset) }

// Stem is the stem of a segment that has an ID.
func Stem(s remotereader.Segment) string { return Offset(s.StartOffset) + "-" + s.ID.String() }

// Dir ends a folder's name with a slash, unless it is the root.
func Dir(name string) string {
	if name == "" || strings.HasSuffix(name, "/") {
		return name
	}
	return name + "/"
}

// AivenFolder is a partition's folder, to follow the plugin's key.prefix.
func AivenFolder(p remotereader.Partition) string {
	return fmt.Sprintf("%s-%s/%d/", p.Topic, p.TopicID, p.Index)
}

// KafkaLocalRoot holds every partition's folder; dir is rsm.config.dir.
func KafkaLocalRoot(dir string) string { return Dir(dir) + "kafka-tiered-storage/" }

// KafkaLocalFolder is a partition's folder; dir is rsm.config.dir.
func KafkaLocalFolder(dir string, p remotereader.Partition) string {
	return fmt.Sprintf("%s%s-%d-%s/", KafkaLocalRoot(dir), p.Topic, p.Index, p.TopicID)
}

// PinterestCluster returns the base prefix and the cluster's name, which is
// the last folder of prefix if cluster is empty.
func PinterestCluster(prefix, cluster string) (base, name string) {
	if cluster != "" {
		return Dir(prefix), cluster
	}
	prefix = strings.TrimSuffix(prefix, "/")
	cut := strings.LastIndexByte(prefix, '/') + 1
	return prefix[:cut], prefix[cut:]
}

// PinterestFolder is a partition's folder, given the results of
// PinterestCluster. entropyBits is at most MaxEntropyBits.
func PinterestFolder(base, cluster string, entropyBits int, p remotereader.Partition) string {
	var entropy []byte
	digest := md5.Sum(fmt.Appendf(nil, "%s-%s-%d", cluster, p.Topic, p.Index))
	for bit := range entropyBits {
		entropy = append(entropy, '0'+digest[bit/8]>>(7-bit%8)&1)
	}
	return fmt.Sprintf("%s%s%s/%s-%d/", base, Dir(string(entropy)), cluster, p.Topic, p.Index)
}

// The parsers accept only the one spelling that a plugin writes, since a key
// is later rebuilt from what they return.

// ParseOffset undoes Offset.
func ParseOffset(stem string) (s remotereader.Segment, ok bool) {
	offset, err := strconv.ParseUint(stem, 10, 63)
	if err != nil || len(stem) != offsetDigits {
		return s, false
	}
	return remotereader.Segment{StartOffset: int64(offset)}, true
}

// ParseStem undoes Stem.
func ParseStem(stem string) (s remotereader.Segment, ok bool) {
	offset, id, _ := strings.Cut(stem, "-")
	if s, ok = ParseOffset(offset); ok {
		s.ID, ok = ParseID(id)
	}
	return s, ok
}

// ParseID reads a topic ID or segment ID.
func ParseID(text string) (remotereader.UUID, bool) {
	id, err := remotereader.ParseUUID(text)
	return id, err == nil && id.String() == text
}

// CutID splits a name that ends with a dash and an ID, which may have dashes of its own.
func CutID(name string) (rest string, id remotereader.UUID, ok bool) {
	cut := len(name) - len(id.String()) - 1
	if cut <= 0 || name[cut] != '-' {
		return "", id, false
	}
	id, ok = ParseID(name[cut+1:])
	return name[:cut], id, ok
}

// ParseTopicPartition reads TOPIC-PARTITION.
func ParseTopicPartition(name string) (p remotereader.Partition, ok bool) {
	cut := strings.LastIndexByte(name, '-')
	if cut <= 0 {
		return p, false
	}
	p.Topic = name[:cut]
	p.Index, ok = ParsePartition(name[cut+1:])
	return p, ok
}

// ParsePartition reads a partition's number.
func ParsePartition(text string) (int32, bool) {
	index, err := strconv.ParseUint(text, 10, 31)
	return int32(index), err == nil && strconv.FormatUint(index, 10) == text
}
