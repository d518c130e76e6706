package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/recordbatch"
	"github.com/ktier/ktier/remotereader"
)

// newPlanner returns a client for NewPlan or Check, which is connected but
// consumes nothing.
func newPlanner(caller string, reader remotereader.RemoteStorageReader, opts []kgo.Opt) (*Client, error) {
	c, err := configure(reader, opts)
	if err != nil {
		return nil, err
	}
	switch {
	case c.member != nil || c.cfg.hasRanges:
		return nil, errors.New(caller + " cannot be used with kgo.ConsumerGroup or consumer.ConsumeRanges")
	case len(c.topics) == 0 && len(c.pinned) == 0:
		return nil, errors.New(caller + " needs kgo.ConsumeTopics or kgo.ConsumePartitions")
	case c.cfg.until == nil:
		c.cfg.until = new(kgo.NewOffset().AtEnd())
	}
	c.cfg.reportLoss = c.cfg.reportLoss || !c.cfg.lossChosen
	c.cfg.policy = fallback.Off() // or a search by time could go to a broker
	return c, c.connect(opts, kgo.NewClient)
}

// named returns the topics, or patterns, that the options give.
func (c *Client) named() []string {
	return slices.AppendSeq(slices.Clone(c.topics), maps.Keys(c.pinned))
}

// planStarts returns where each partition to be planned begins.
func (c *Client) planStarts(ctx context.Context) (map[leader.Key]place, error) {
	if c.cluster != nil {
		// A ping tries each seed once, where a request would go round them for half a minute.
		if err := c.Ping(ctx); err != nil {
			return nil, fmt.Errorf("connecting to %s: %w", strings.Join(c.fetch.seeds, ", "), err)
		}
	}
	found, err := c.discovery.list(ctx, c.named())
	if err != nil {
		return nil, err
	}
	starts := make(map[leader.Key]place)
	for topic, f := range found {
		if f.err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, f.err)
		}
		if c.regex || slices.Contains(c.topics, topic) {
			for _, index := range f.partitions {
				starts[leader.Key{Topic: topic, Partition: index}] = describe(c.start)
			}
		}
		for index, offset := range c.pinned[topic] {
			if !slices.Contains(f.partitions, index) {
				return nil, fmt.Errorf("topic %q has no partition %d", topic, index)
			}
			starts[leader.Key{Topic: topic, Partition: index}] = describe(offset)
		}
	}
	if len(starts) == 0 {
		return nil, fmt.Errorf("no topic matches %q", c.topics)
	}
	return starts, nil
}

// planBounds returns the offsets from start to the bound that are in the log.
func (c *Client) planBounds(ctx context.Context, locator *locate.Partition, start place) (from, until int64, err error) {
	if !start.isPlace() {
		return 0, 0, errors.New("a plan cannot start at AtCommitted or RewindOffset")
	}
	if from, err = c.resolve(ctx, locator, start); err != nil {
		return 0, 0, err
	}
	if until, err = c.endOf(ctx, locator); err != nil {
		return 0, 0, err
	}
	if refusal, err := c.checkUntil(ctx, locator, start, from, until); refusal != nil {
		return 0, 0, refusal
	} else if err != nil {
		return 0, 0, err
	}
	if lost, err := c.checkStart(ctx, locator, start, until); lost != nil {
		return 0, 0, lost
	} else if err != nil {
		return 0, 0, err
	}
	v := locator.View()
	return max(from, v.LogStart), min(until, v.End(c.committed && !c.cfg.endsByTime())), nil
}

// sampleTail returns the bytes for each offset in one fetch from a broker's disk.
func sampleTail(ctx context.Context, locator *locate.Partition, from int64) (float64, error) {
	batches, err := locator.ReadLocal(ctx, from)
	if err != nil {
		return 0, err
	}
	bytes, first, last := 0, from, from
	err = leader.EachBatch(batches, func(h recordbatch.Header, _ []byte) error {
		bytes, first, last = bytes+h.Size, min(first, h.BaseOffset), max(last, h.LastOffset)
		return nil
	})
	return float64(bytes) / float64(last-first+1), err
}
