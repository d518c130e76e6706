package locate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/internal/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// askAgainAfter is how long a locator that proved useless is taken to stay so.
const askAgainAfter = time.Minute

var (
	errForbidden = errors.New("reading " + segmeta.Topic + " is forbidden")
	errAbsent    = errors.New(segmeta.Topic + " does not exist")
	errCut       = errors.New(segmeta.Topic + " has lost its early records")
)

// metadataTopic reads those partitions of __remote_log_metadata that a tracked
// partition needs, and keeps nothing about any other.
type metadataTopic struct {
	cluster *leader.Cluster

	mu        sync.Mutex // guards the fields below
	count     int32
	shards    map[int32]*shard
	refusal   error
	refusedAt time.Time
}

// subscribe starts keeping the history of p.
func (m *metadataTopic) subscribe(ctx context.Context, p remotereader.Partition) (*subscription, error) {
	m.mu.Lock()
	count := m.count
	m.mu.Unlock()
	if count == 0 {
		var err error
		if count, err = m.cluster.PartitionCount(ctx, segmeta.Topic); err != nil {
			return nil, err
		}
		if count == 0 {
			return nil, kerr.UnknownTopicOrPartition
		}
	}
	index := segmeta.PartitionFor(p.TopicID, p.Index, count)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.count = count
	if m.shards[index] == nil {
		m.shards[index] = newShard(m.cluster, index)
	}
	return m.shards[index].subscribe(p), nil
}

// refused returns the reason, if it is recent, why the topic cannot be read.
func (m *metadataTopic) refused() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.refusedAt) > askAgainAfter {
		return nil
	}
	return m.refusal
}

// explain puts a failure to read the topic in words, and remembers one that
// will not pass by itself.
func (m *metadataTopic) explain(err error) error {
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		err = errForbidden
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		err = errAbsent
	default:
		return fmt.Errorf("reading %s: %w", segmeta.Topic, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refusal, m.refusedAt = err, time.Now()
	return err
}

// fromMetadata locates offset from what is already known, or else after
// catching up with the topic. errUncovered rests on its whole, current history.
func (p *Partition) fromMetadata(ctx context.Context, v *leader.View, offset int64) (Location, error) {
	m := p.finder.metadata
	if err := m.refused(); err != nil {
		return Location{}, err
	}
	if p.subscription == nil {
		s, err := m.subscribe(ctx, v.Partition)
		if err != nil {
			return Location{}, m.explain(err)
		}
		p.subscription = s
	}
	if p.known != nil {
		if loc, err := choose(p.known.covering(offset), v, offset); err == nil {
			return loc, nil
		}
	}
	known, cut, err := p.subscription.catchUp(ctx)
	if err != nil {
		return Location{}, m.explain(err)
	}
	p.known = known
	loc, err := choose(known.covering(offset), v, offset)
	if err != nil && cut {
		return loc, errCut
	}
	return loc, err
}
