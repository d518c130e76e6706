package corpus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ParseJSON turns the output of "ktier consume --format json" back into records.
func ParseJSON(output []byte) ([]*kgo.Record, error) {
	var records []*kgo.Record
	for text := range bytes.Lines(output) {
		var line struct {
			Topic             string
			Partition         int32
			Offset, Timestamp int64
			LeaderEpoch       int32 `json:"leader_epoch"`
			Key, Value        jsonBytes
			Headers           []struct{ Key, Value jsonBytes }
		}
		if err := json.Unmarshal(text, &line); err != nil {
			return nil, fmt.Errorf("line %d: %w", len(records)+1, err)
		}
		r := &kgo.Record{
			Topic: line.Topic, Partition: line.Partition, Offset: line.Offset, LeaderEpoch: line.LeaderEpoch,
			Timestamp: time.UnixMilli(line.Timestamp), Key: line.Key, Value: line.Value,
		}
		for _, h := range line.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(h.Key), Value: h.Value})
		}
		records = append(records, r)
	}
	return records, nil
}

// jsonBytes is null, a string, or {"base64": "..."}.
type jsonBytes []byte

func (b *jsonBytes) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case 'n':
		*b = nil
	case '"':
		var s string
		if err := json.Unmarshal(data, &s); err != nil {
			return err
		}
		*b = append([]byte{}, s...)
	default:
		var wrapped struct{ Base64 []byte }
		if err := json.Unmarshal(data, &wrapped); err != nil {
			return err
		}
		if wrapped.Base64 == nil {
			return errors.New("bytes object has no base64 field")
		}
		*b = wrapped.Base64
	}
	return nil
}
