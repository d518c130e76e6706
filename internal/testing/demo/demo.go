// Package demo sets up the embedded cluster that the examples run against.
package demo

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/batchtest"
	"github.com/ktier/ktier/internal/testing/embedded"
)

const (
	// Topic has one partition, written in transactions of which every fifth aborted.
	Topic = "orders"

	// Committed is how many of its records were committed.
	Committed = transactions * 4 / 5 * recordsEach

	transactions = 100
	recordsEach  = 500
)

// Start returns a cluster in which all but the last few transactions of Topic
// have been tiered, and removed from the broker's disk. The caller closes it.
func Start(ctx context.Context, opts embedded.Options) (*embedded.Cluster, error) {
	cluster, err := embedded.Start(opts)
	if err != nil {
		return nil, err
	}
	if err := fill(ctx, cluster); err != nil {
		cluster.Close()
		return nil, err
	}
	return cluster, nil
}

func fill(ctx context.Context, cluster *embedded.Cluster) error {
	if _, err := cluster.CreateTopic(Topic, 1); err != nil {
		return err
	}
	producer, err := kgo.NewClient(append(cluster.ClientOpts(), kgo.DefaultProduceTopic(Topic), kgo.TransactionalID("demo"),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(32<<10), kgo.ProducerLinger(0))...)
	if err != nil {
		return err
	}
	defer producer.Close()
	random := rand.New(rand.NewPCG(1, 2))
	for n := 1; n <= transactions; n++ {
		records := make([]*kgo.Record, recordsEach)
		for i := range records {
			records[i] = kgo.SliceRecord(batchtest.JSONValue(random, 400))
		}
		err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(ctx, records...).FirstErr(), producer.EndTransaction(ctx, n%5 != 0))
		if err != nil {
			return err
		}
	}
	return cluster.Tier(Topic, embedded.TierOptions{SegmentBytes: 1 << 20, Until: (transactions - 5) * recordsEach})
}
