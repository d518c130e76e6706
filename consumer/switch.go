package consumer

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/tier/leader"
)

// A Source is where a partition's records come from. It is empty until the partition has
// started to read.
type Source string

const (
	// FromStorage is the bucket.
	FromStorage Source = "storage"
	// FromBroker is the broker's disk, for what is not tiered.
	FromBroker Source = "broker"
	// FromFallback is the broker, for what storage failed to give.
	FromFallback Source = "fallback"
)

// A Switch is a partition's change of source. A search for a time that has to
// ask the broker counts as a switch to FromFallback, with no From.
type Switch struct {
	Topic     string
	Partition int32

	// Offset is the first that comes from the new source.
	Offset   int64
	From, To Source

	// Reason and Failure are set when To is FromFallback.
	Reason  fallback.Reason
	Failure *StorageError
}

// String describes the switch in a sentence.
func (s Switch) String() string {
	text := fmt.Sprintf("%s-%d reads from %s at offset %d", s.Topic, s.Partition, s.To, s.Offset)
	if s.Failure != nil {
		text += fmt.Sprintf(": %v", s.Failure)
	}
	return text
}

// switchTo records the partition's source, and announces it if the source or the reason
// for a fallback has changed.
func (p *partition) switchTo(ctx context.Context, to Source, failure *StorageError) {
	p.c.mu.Lock()
	if ctx.Err() != nil || p.source == to && (failure == nil || failure.Reason == p.failure.Reason) {
		p.c.unlock()
		return
	}
	s := Switch{Topic: p.key.Topic, Partition: p.key.Partition, Offset: p.tail.Offset, From: p.source, To: to}
	if failure != nil {
		s.Reason, s.Failure = failure.Reason, failure
	}
	p.source, p.failure = to, failure
	p.c.unlock()
	p.c.announce(s)
}

// announce gives a switch to the stats, the log and the hooks.
func (c *Client) announce(s Switch) {
	if key := (leader.Key{Topic: s.Topic, Partition: s.Partition}); s.To == FromFallback {
		c.mu.Lock()
		c.totals.countFallback(s.Reason)
		c.unlock()
		c.warn("switched source", key, s.String())
	} else {
		c.log(kgo.LogLevelInfo, "switched source", key, s.String())
	}
	for _, fn := range c.cfg.onSwitch {
		fn(s)
	}
}
