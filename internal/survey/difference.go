package survey

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// firstDifference returns "" if there is none. It never quotes a record's bytes.
func firstDifference(broker, bucket []*kgo.Record) (offset int64, detail string) {
	for i := range max(len(broker), len(bucket)) {
		switch {
		case i == len(bucket) || i < len(broker) && broker[i].Offset < bucket[i].Offset:
			return broker[i].Offset, "only the broker has this record"
		case i == len(broker) || bucket[i].Offset < broker[i].Offset:
			return bucket[i].Offset, "only the bucket has this record"
		}
		if detail := differingField(broker[i], bucket[i]); detail != "" {
			return broker[i].Offset, detail
		}
	}
	return 0, ""
}

func differingField(a, b *kgo.Record) string {
	switch {
	case !sameBytes(a.Key, b.Key):
		return differs("key", describeBytes(a.Key), describeBytes(b.Key))
	case !sameBytes(a.Value, b.Value):
		return differs("value", describeBytes(a.Value), describeBytes(b.Value))
	case !slices.EqualFunc(a.Headers, b.Headers, func(a, b kgo.RecordHeader) bool { return a.Key == b.Key && sameBytes(a.Value, b.Value) }):
		return differs("list of headers", len(a.Headers), len(b.Headers))
	case !a.Timestamp.Equal(b.Timestamp):
		return differs("timestamp", a.Timestamp.UnixMilli(), b.Timestamp.UnixMilli())
	case a.LeaderEpoch != b.LeaderEpoch:
		return differs("leader epoch", a.LeaderEpoch, b.LeaderEpoch)
	case a.ProducerID != b.ProducerID:
		return differs("producer ID", a.ProducerID, b.ProducerID)
	case a.ProducerEpoch != b.ProducerEpoch:
		return differs("producer epoch", a.ProducerEpoch, b.ProducerEpoch)
	case a.Attrs != b.Attrs:
		return differs("attributes byte", a.Attrs, b.Attrs)
	case a.Topic != b.Topic || a.Partition != b.Partition:
		return differs("partition", fmt.Sprint(a.Topic, "-", a.Partition), fmt.Sprint(b.Topic, "-", b.Partition))
	}
	return ""
}

func differs[T any](field string, broker, bucket T) string {
	return fmt.Sprintf("the %s differs: the broker has %v, and the bucket %v", field, broker, bucket)
}

func sameBytes(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

func describeBytes(b []byte) string {
	if b == nil {
		return "null"
	}
	return fmt.Sprintf("%d bytes with CRC-32 %08x", len(b), crc32.ChecksumIEEE(b))
}
