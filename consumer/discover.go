package consumer

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/tier/leader"
)

// A discovery assigns partitions to a client that has no group.
type discovery struct {
	c                *Client
	include, exclude []*regexp.Regexp
	nudged           chan struct{}

	// These are guarded by c.mu.
	topics  map[string]bool // consumed whole; true once found
	removed map[leader.Key]bool
	missing map[string]time.Time // since when a regex has not found them
	scanned bool                 // a regex has been matched against the cluster
}

func newDiscovery(c *Client) (*discovery, error) {
	d := &discovery{
		c: c, nudged: make(chan struct{}, 1),
		topics: make(map[string]bool), removed: make(map[leader.Key]bool), missing: make(map[string]time.Time),
	}
	if !c.regex {
		for _, topic := range c.topics {
			d.topics[topic] = false
		}
		return d, nil
	}
	for i, pattern := range slices.Concat(c.topics, c.excluded) {
		re, err := regexp.Compile(pattern)
		if err != nil {
			return nil, err
		}
		if i < len(c.topics) {
			d.include = append(d.include, re)
		} else {
			d.exclude = append(d.exclude, re)
		}
	}
	return d, nil
}

func (d *discovery) begin() {
	c := d.c
	c.AddConsumePartitions(c.pinned)
	c.mu.Lock()
	for _, r := range c.cfg.ranges {
		c.assign(r.key(), exactly(r.start()), true).bounds = &r
	}
	c.unlock()
	c.wg.Go(d.run)
}

// complete reports whether every topic's partitions are known.
func (d *discovery) complete() bool {
	for _, found := range d.topics {
		if !found {
			return false
		}
	}
	return d.scanned || !d.c.regex
}

func (d *discovery) run() {
	c := d.c
	for tries := 1; ; tries++ {
		c.mu.Lock()
		names := slices.Collect(maps.Keys(d.topics))
		c.unlock()
		if c.regex || len(names) > 0 {
			d.discover(names)
		}
		c.mu.Lock()
		wait := c.metadataMaxAge
		if d.complete() && len(d.missing) == 0 {
			tries = 0
		} else {
			wait = min(wait, viewWait(tries+1))
		}
		c.unlock()
		select {
		case <-time.After(wait):
		case <-d.nudged:
		case <-c.ctx.Done():
			return
		}
	}
}

func (d *discovery) discover(names []string) {
	c := d.c
	found, err := d.list(c.ctx, names)
	if c.ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	if err != nil {
		if !leader.Transient(err) {
			c.notice("", -1, err)
		}
		return
	}
	if c.regex {
		for topic := range d.topics {
			// One broker's metadata can lag, and a purged topic starts again.
			_, exists := found[topic]
			switch since, missing := d.missing[topic]; {
			case exists:
				delete(d.missing, topic)
			case !missing:
				d.missing[topic] = time.Now()
			case time.Since(since) >= c.deletedAfter:
				d.purge(topic)
			}
		}
		d.scanned = true
	}
	for topic, f := range found {
		if _, wanted := d.topics[topic]; !wanted && !c.regex {
			continue
		}
		if f.err != nil {
			if c.cluster == nil || !leader.Transient(f.err) {
				c.notice(topic, -1, f.err)
			}
			continue
		}
		d.topics[topic] = true
		for _, index := range f.partitions {
			if key := (leader.Key{Topic: topic, Partition: index}); c.partitions[key] == nil && !d.removed[key] {
				c.assign(key, describe(c.start), false)
			}
		}
	}
	c.wake()
}

type foundTopic struct {
	partitions []int32
	err        error
}

// list returns the partitions of the named topics, or of all that the regex matches.
func (d *discovery) list(ctx context.Context, names []string) (map[string]foundTopic, error) {
	if !d.c.regex {
		return d.c.listTopics(ctx, names)
	}
	found, err := d.c.listTopics(ctx, nil)
	maps.DeleteFunc(found, func(topic string, _ foundTopic) bool {
		matches := func(re *regexp.Regexp) bool { return re.MatchString(topic) }
		return !slices.ContainsFunc(d.include, matches) || slices.ContainsFunc(d.exclude, matches)
	})
	return found, err
}

// listTopics returns the partitions of the named topics, or with none of all
// that are not internal.
func (c *Client) listTopics(ctx context.Context, names []string) (map[string]foundTopic, error) {
	found := make(map[string]foundTopic)
	if c.cluster == nil {
		for _, name := range names {
			stored, err := c.finder.StoredTopic(ctx, name)
			found[name] = foundTopic{stored.Partitions, err}
		}
		return found, nil
	}
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = c.autoCreate
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, c.Client)
	if err != nil {
		return nil, fmt.Errorf("listing topics: %w", err)
	}
	for _, topic := range resp.Topics {
		if topic.Topic == nil || topic.IsInternal && len(names) == 0 {
			continue
		}
		f := foundTopic{err: kerr.ErrorForCode(topic.ErrorCode)}
		for _, p := range topic.Partitions {
			f.partitions = append(f.partitions, p.Partition)
		}
		if slices.Sort(f.partitions); f.err == nil && len(f.partitions) == 0 {
			f.err = kerr.LeaderNotAvailable
		}
		found[*topic.Topic] = f
	}
	return found, nil
}

func (d *discovery) purge(topic string) {
	delete(d.topics, topic)
	delete(d.missing, topic)
	maps.DeleteFunc(d.removed, func(key leader.Key, _ bool) bool { return key.Topic == topic })
	d.c.dropTopic(topic)
}

func (c *Client) dropTopic(topic string) {
	for key, p := range c.partitions {
		if key.Topic == topic {
			c.drop(p)
		}
	}
	maps.DeleteFunc(c.ends, func(key leader.Key, _ int64) bool { return key.Topic == topic })
}
