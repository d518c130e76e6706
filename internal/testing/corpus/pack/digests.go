package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/corpus/internal/digest"
)

// digestTopic returns a topic's digests as JSON, keyed by partition.
func digestTopic(src fs.FS, topic string) ([]byte, error) {
	all, appendTime, err := readRecords(src, "expected/"+topic+".read_uncommitted.jsonl.gz")
	if err != nil {
		return nil, err
	}
	committed, _, err := readRecords(src, "expected/"+topic+".read_committed.jsonl.gz")
	if err != nil {
		return nil, err
	}
	out := map[int32]digest.Partition{}
	for partition, records := range all {
		rest := committed[partition]
		p := digest.Partition{LogAppendTime: appendTime, UncommittedSum: digest.Sum(records), CommittedSum: digest.Sum(rest)}
		var offset, timestamp int64
		for _, r := range records {
			d := digest.Record(r)
			isCommitted := len(rest) > 0 && digest.Record(rest[0]) == d
			if isCommitted {
				rest = rest[1:]
			}
			p.OffsetDeltas = append(p.OffsetDeltas, r.Offset-offset)
			p.TimestampDeltas = append(p.TimestampDeltas, r.Timestamp.UnixMilli()-timestamp)
			p.LeaderEpochs = append(p.LeaderEpochs, r.LeaderEpoch)
			p.Committed = append(p.Committed, isCommitted)
			p.Short = append(p.Short, d[:digest.ShortLen]...)
			offset, timestamp = r.Offset, r.Timestamp.UnixMilli()
		}
		if len(rest) > 0 {
			return nil, fmt.Errorf("partition %d: committed offset %d is not among the uncommitted records", partition, rest[0].Offset)
		}
		out[partition] = p
	}
	return json.Marshal(out)
}

// readRecords parses a recorded topic, all of whose records must have one timestamp type.
func readRecords(src fs.FS, name string) (records map[int32][]*kgo.Record, appendTime bool, err error) {
	data, err := gunzip(src, name)
	if err != nil {
		return nil, false, err
	}
	records = map[int32][]*kgo.Record{}
	types := map[string]bool{}
	for text := range bytes.Lines(data) {
		var line struct {
			Partition, Epoch  int32
			Offset, Timestamp int64
			TimestampType     string `json:"timestamp_type"`
			Key, Value        []byte
			Headers           []kgo.RecordHeader
		}
		if err := json.Unmarshal(text, &line); err != nil {
			return nil, false, fmt.Errorf("%s: %w", name, err)
		}
		types[line.TimestampType] = true
		records[line.Partition] = append(records[line.Partition], &kgo.Record{
			Partition: line.Partition, Offset: line.Offset, LeaderEpoch: line.Epoch,
			Timestamp: time.UnixMilli(line.Timestamp), Key: line.Key, Value: line.Value, Headers: line.Headers,
		})
	}
	if len(types) > 1 {
		return nil, false, fmt.Errorf("%s mixes timestamp types", name)
	}
	return records, types["LogAppendTime"], nil
}
