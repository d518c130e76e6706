package embedded

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ktier/ktier/remotereader"
)

// A Topic is one incarnation of a live or scripted topic.
type Topic struct {
	c        *Cluster
	name     string
	id       remotereader.UUID
	scripted bool

	kfakeID    remotereader.UUID
	partitions []*Partition
}

// TopicOptions describe a scripted topic.
type TopicOptions struct {
	// Partitions is 1 by default. Partition n starts empty at offset 0, in
	// epoch 0, led by broker n modulo the number of brokers.
	Partitions int32

	// ID is the topic ID. The default is the same from run to run.
	ID remotereader.UUID
}

// CreateTopic creates a live topic.
func (c *Cluster) CreateTopic(name string, partitions int32) (*Topic, error) {
	if c.ctx.Err() != nil {
		return nil, errClosed
	}
	if err := c.kafka.CreateTopic(name, partitions, nil); err != nil {
		return nil, fmt.Errorf("creating topic %q: %w", name, err)
	}
	return c.Topic(name), nil
}

// ScriptTopic creates a scripted topic.
func (c *Cluster) ScriptTopic(name string, opts TopicOptions) (*Topic, error) {
	count := cmp.Or(opts.Partitions, 1)
	switch {
	case c.ctx.Err() != nil:
		return nil, errClosed
	case count < 0:
		return nil, fmt.Errorf("topic %q cannot have %d partitions", name, count)
	case c.Topic(name) != nil:
		return nil, fmt.Errorf("topic %q already exists", name)
	}

	// The name is claimed first, so that Metadata never shows kfake's ID.
	t := &Topic{c: c, name: name, id: opts.ID, scripted: true}
	c.mu.Lock()
	if t.id == (remotereader.UUID{}) {
		t.id = c.newID()
	}
	if other := cmp.Or(c.byID[t.id], c.byName[name]); other != nil {
		c.mu.Unlock()
		return nil, fmt.Errorf("topic %q already exists with ID %s", other.name, other.id)
	}
	t.grow(int(count))
	c.byName[name] = t
	c.mu.Unlock()

	err := c.kafka.CreateTopic(name, count, nil)
	info := c.kafka.TopicInfo(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		delete(c.byName, name)
		return nil, fmt.Errorf("creating topic %q: %w", name, err)
	}
	t.kfakeID = info.TopicID
	c.byID[t.id], c.byKfakeID[t.kfakeID] = t, t
	return t, nil
}

// DeleteTopic deletes a topic of either kind. Its objects and its metadata
// records stay, as they do in Kafka for a while.
func (c *Cluster) DeleteTopic(name string) error {
	if c.ctx.Err() != nil {
		return errClosed
	}
	if err := c.kafka.DeleteTopic(name); err != nil {
		return fmt.Errorf("deleting topic %q: %w", name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(name)
	return nil
}

// Topic returns the topic of either kind that now has this name, or nil.
func (c *Cluster) Topic(name string) *Topic {
	c.mu.Lock()
	t := c.byName[name]
	c.mu.Unlock()
	if t != nil && t.scripted || c.ctx.Err() != nil {
		return t
	}

	// Clients create, grow and delete live topics without telling us.
	info, count := c.kafka.TopicInfo(name), len(c.kafka.PartitionInfos(name))
	c.mu.Lock()
	defer c.mu.Unlock()
	switch t = c.byName[name]; {
	case t != nil && t.scripted:
		return t
	case info == nil:
		c.forget(name)
		return nil
	case t == nil || t.id != info.TopicID:
		c.forget(name)
		t = &Topic{c: c, name: name, id: info.TopicID, kfakeID: info.TopicID}
		c.byName[name], c.byID[t.id] = t, t
	}
	t.grow(count)
	return t
}

// forget drops a topic. The caller holds mu.
func (c *Cluster) forget(name string) {
	if t := c.byName[name]; t != nil {
		delete(c.byName, name)
		delete(c.byID, t.id)
		delete(c.byKfakeID, t.kfakeID)
		c.wake()
	}
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// ID returns the topic ID that clients see.
func (t *Topic) ID() remotereader.UUID { return t.id }

// Partitions returns the partitions in order.
func (t *Topic) Partitions() []*Partition {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	return slices.Clone(t.partitions)
}

// Partition returns one partition, or nil if there is none with this index.
func (t *Topic) Partition(index int32) *Partition {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	return t.partition(index)
}

// partition accepts a nil topic. The caller holds mu.
func (t *Topic) partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.partitions) {
		return nil
	}
	return t.partitions[index]
}

// grow adds partitions until there are count. The caller holds mu.
func (t *Topic) grow(count int) {
	for i := len(t.partitions); i < count; i++ {
		t.partitions = append(t.partitions, &Partition{
			c:        t.c,
			id:       remotereader.Partition{Topic: t.name, TopicID: t.id, Index: int32(i)},
			scripted: t.scripted,
			leader:   int32(i % len(t.c.brokers)),
			lineage:  lineage{{}},
		})
	}
}
