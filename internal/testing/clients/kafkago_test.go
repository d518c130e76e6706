package clients

import (
	"context"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
)

// kafkaGoMaxWait replaces the default of 10 seconds, for which Close can wait.
const kafkaGoMaxWait = time.Second

type kafkaGo struct{}

func fromKafkaGo(m kafka.Message) *kgo.Record {
	r := &kgo.Record{Topic: m.Topic, Partition: int32(m.Partition), Offset: m.Offset, Timestamp: m.Time, Key: m.Key, Value: m.Value}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
	}
	return r
}

func (kafkaGo) read(t *testing.T, addr string, committed bool, spans []span) []*kgo.Record {
	return readEach(t, spans, func(ctx context.Context, s span) (records []*kgo.Record, err error) {
		config := kafka.ReaderConfig{Brokers: []string{addr}, Topic: s.topic, Partition: int(s.partition), MaxWait: kafkaGoMaxWait}
		if committed {
			config.IsolationLevel = kafka.ReadCommitted
		}
		reader := kafka.NewReader(config)
		defer reader.Close()
		switch s.seek {
		case toOffset:
			err = reader.SetOffset(s.value)
		case toTime:
			err = reader.SetOffsetAt(ctx, time.UnixMilli(s.value))
		}
		for err == nil && reader.Offset() <= s.last {
			var m kafka.Message
			m, err = reader.FetchMessage(ctx)
			records = append(records, fromKafkaGo(m))
		}
		return records, err
	})
}

func (kafkaGo) readInGroup(t *testing.T, addr, group, topic string, count int) (records []*kgo.Record) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{addr}, GroupID: group, Topic: topic, MaxWait: kafkaGoMaxWait})
	defer reader.Close()
	ctx := polltest.Context(t)
	var m kafka.Message
	for range count {
		var err error
		m, err = reader.FetchMessage(ctx)
		must(t, err)
		records = append(records, fromKafkaGo(m))
	}
	must(t, reader.CommitMessages(ctx, m))
	return records
}
