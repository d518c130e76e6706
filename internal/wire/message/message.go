// Package message reads what kmsg leaves to its callers in Kafka's requests and replies.
package message

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CommitError returns why a commit failed: err, or else the first partition's error in resp.
func CommitError(resp *kmsg.OffsetCommitResponse, err error) error {
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

// Tag returns the data of a tagged field, if it is there.
func Tag(tags *kmsg.Tags, tag uint32) (data []byte, ok bool) {
	tags.Each(func(t uint32, d []byte) {
		if t == tag {
			data, ok = d, true
		}
	})
	return data, ok
}
