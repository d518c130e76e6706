package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// BrokerRack is the Rack of the fetches with which the broker side reads a live
// topic from kfake. Hooks and faults can tell them from a client's by it.
const BrokerRack = "embedded-broker"

// mirror brings the copy of a live partition up to kfake's high watermark. That
// takes in the marker of every transaction below the last stable offset.
func (p *Partition) mirror() error {
	if p.scripted {
		return nil
	}
	for attempt := 1; ; attempt++ {
		// The leader or the log start can move between two steps.
		err := p.mirrorOnce()
		if err == nil {
			return nil
		}
		if attempt == 10 || !errors.Is(err, kerr.NotLeaderForPartition) && !errors.Is(err, kerr.OffsetOutOfRange) {
			return fmt.Errorf("reading %s from kfake: %w", p.id, err)
		}
	}
}

func (p *Partition) mirrorOnce() error {
	c := p.c
	if c.ctx.Err() != nil {
		return errClosed
	}
	info := c.kafka.PartitionInfo(p.id.Topic, p.id.Index)
	if info == nil {
		return kerr.UnknownTopicOrPartition
	}
	c.mu.Lock()
	next := max(p.log.end, info.LogStartOffset)
	c.mu.Unlock()

	if next < info.HighWatermark {
		client, err := c.kfakeClient(info.Leader)
		if err != nil {
			return err
		}
		defer client.Close()
		for next < info.HighWatermark {
			if next, err = p.mirrorFrom(client.SeedBrokers()[0], next); err != nil {
				return err
			}
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	p.leader, p.logStart = info.Leader, max(p.logStart, info.LogStartOffset)
	p.log.end = max(p.log.end, info.HighWatermark)
	if info.Epoch > p.lineage.current() {
		p.lineage = p.lineage.begin(info.Epoch, info.HighWatermark)
	}
	return nil
}

// mirrorFrom copies one fetch's worth, and returns the next offset.
func (p *Partition) mirrorFrom(leader *kgo.Broker, offset int64) (int64, error) {
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.id.Index, offset, 8<<20
	req := kmsg.NewPtrFetchRequest()
	req.Rack = BrokerRack
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.id.Topic, TopicID: p.id.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(p.c.ctx, leader)
	if err != nil {
		return 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, fmt.Errorf("the reply lacks the partition, with error code %d", resp.ErrorCode)
	}
	reply := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
		return 0, err
	}
	batches, err := splitBatches(reply.RecordBatches)
	if err != nil {
		return 0, err
	}
	if len(batches) == 0 {
		return reply.HighWatermark, nil // compaction left nothing
	}

	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for _, b := range batches {
		if b.last < p.log.end {
			continue // a concurrent mirror has it
		}
		if b.epoch > p.lineage.current() {
			p.lineage = p.lineage.begin(b.epoch, b.first)
		}
		p.log.add(b, reply.RecordBatches[b.position:b.position+b.size])
	}
	return p.log.end, nil
}

// kfakeClient returns a client whose seed is kfake's side of one broker.
func (c *Cluster) kfakeClient(id int32) (*kgo.Client, error) {
	c.mu.Lock()
	brokers := c.brokers
	c.mu.Unlock()
	if id < 0 || int(id) >= len(brokers) {
		return nil, kerr.LeaderNotAvailable
	}
	opts := []kgo.Opt{
		kgo.SeedBrokers(brokers[id].Addr().String()),
		kgo.DisableClientMetrics(),
		kgo.Dialer(func(ctx context.Context, _, _ string) (net.Conn, error) { return brokers[id].dialKfake(ctx) }),
	}
	if c.opts.SASL != nil {
		opts = append(opts, kgo.SASL(c.opts.SASL))
	}
	return kgo.NewClient(opts...)
}
