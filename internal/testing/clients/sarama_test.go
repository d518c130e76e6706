package clients

import (
	"context"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/polltest"
)

type saramaClient struct{ version sarama.KafkaVersion }

func (c saramaClient) config() *sarama.Config {
	config := sarama.NewConfig()
	config.Version, config.Consumer.Return.Errors = c.version, true
	return config
}

func fromSarama(m *sarama.ConsumerMessage) *kgo.Record {
	r := &kgo.Record{Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Timestamp: m.Timestamp, Key: m.Key, Value: m.Value}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(h.Key), Value: h.Value})
	}
	return r
}

func (c saramaClient) read(t *testing.T, addr string, committed bool, spans []span) []*kgo.Record {
	config := c.config()
	if committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	cl, err := sarama.NewClient([]string{addr}, config)
	must(t, err)
	defer cl.Close()
	consumer, err := sarama.NewConsumerFromClient(cl)
	must(t, err)
	return readEach(t, spans, func(ctx context.Context, s span) (records []*kgo.Record, err error) {
		start := sarama.OffsetOldest
		switch s.seek {
		case toOffset:
			start = s.value
		case toTime:
			if start, err = cl.GetOffset(s.topic, s.partition, s.value); err != nil {
				return nil, err
			}
		}
		partition, err := consumer.ConsumePartition(s.topic, s.partition, start)
		if err != nil {
			return nil, err
		}
		// Sarama does not show its position, so it is closed at the last record that is
		// due. Anything that it has queued behind that one is still collected.
		for errs := partition.Errors(); ; {
			select {
			case m, open := <-partition.Messages():
				if !open {
					return records, nil
				}
				if records = append(records, fromSarama(m)); m.Offset >= s.lastRecord {
					partition.AsyncClose()
				}
			case err, open := <-errs:
				if open {
					return nil, err
				}
				errs = nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	})
}

func (c saramaClient) readInGroup(t *testing.T, addr, group, topic string, count int) []*kgo.Record {
	config := c.config()
	config.Consumer.Offsets.Initial, config.Consumer.Offsets.AutoCommit.Enable = sarama.OffsetOldest, false
	member, err := sarama.NewConsumerGroup([]string{addr}, group, config)
	must(t, err)
	handler := &saramaHandler{count: count}
	must(t, member.Consume(polltest.Context(t), []string{topic}, handler))
	must(t, member.Close())
	return handler.records
}

// A saramaHandler reads count records of one partition, commits, and ends the session.
type saramaHandler struct {
	count   int
	records []*kgo.Record
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		if h.records = append(h.records, fromSarama(m)); len(h.records) == h.count {
			break
		}
	}
	session.Commit()
	return nil
}
