package gateway

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/remotereader"
)

const (
	// A partition is forgotten when it has not been asked for in forgetAfter, and sooner if
	// it never had a view, since a client can name any number that do not exist.
	forgetAfter       = 10 * time.Minute
	forgetFailedAfter = 5 * time.Second

	// recheckPause is the least time between two checks of a partition.
	recheckPause = 100 * time.Millisecond

	// checkPatience bounds the check of a leader. With no broker a check has no limit, since
	// it reads the description of every segment.
	checkPatience = 30 * time.Second

	// localPatience is how long a check tries to find, in the bucket, an offset that the
	// broker has on its disk.
	localPatience = 2 * time.Second

	// firstChecksAtOnce bounds the work that a request can cause by naming many partitions.
	firstChecksAtOnce = 1024
)

// A partitionID names a partition as a request does: by topic name, or from Fetch version 13
// by topic ID.
type partitionID struct {
	topic   string
	topicID remotereader.UUID
	index   int32
}

// A partition is what the gateway knows of one partition, for all its clients. Nothing in
// it depends on who asks: the broker judges that on each fetch.
type partition struct {
	g  *Gateway
	id partitionID

	users    int // guarded by partitions.mu, as is lastUsed
	lastUsed time.Time

	mu       sync.Mutex      // guards the fields below
	log      *tier.Partition // nil until the topic's name is known
	checking chan struct{}   // closed when the check in progress ends; nil if there is none
	checked  time.Time       // when the last check ended
	doubts   int             // how often the view has proved out of date since a check that worked began
	failure  error           // why the last check failed

	// untieredFrom is an offset from which the broker serves. Each check sets it, and a cursor
	// that meets the end of the tier lowers it.
	untieredFrom int64
	fallbacks    []*fallbackSpan
	seenEnd      int64 // the highest high watermark in a reply since the last check

	bucketEnd // with NoBroker
}

// partitions are those that clients have asked for lately.
type partitions struct {
	g           *Gateway
	firstChecks *semaphore.Weighted

	mu    sync.Mutex // guards the fields below
	byID  map[partitionID]*partition
	all   map[*partition]bool // those too whose topic has been replaced
	names map[remotereader.UUID]string
}

func newPartitions(g *Gateway) *partitions {
	return &partitions{
		g: g, firstChecks: semaphore.NewWeighted(firstChecksAtOnce),
		byID: make(map[partitionID]*partition), all: make(map[*partition]bool), names: make(map[remotereader.UUID]string),
	}
}

// use returns a partition, which stays open until the caller calls release.
func (ps *partitions) use(id partitionID) *partition {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byID[id]
	if p == nil {
		p = &partition{g: ps.g, id: id, untieredFrom: leader.Unbounded}
		ps.byID[id], ps.all[p] = p, true
	}
	p.users++
	return p
}

func (p *partition) retain() {
	ps := p.g.partitions
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.users++
}

func (p *partition) release() {
	ps := p.g.partitions
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.users, p.lastUsed = p.users-1, time.Now()
}

// spawn runs work in the background, and keeps the partition open meanwhile.
func (p *partition) spawn(work func()) {
	p.retain()
	p.g.wg.Go(func() {
		defer p.release()
		work()
	})
}

// closeIdle forgets the partitions that nobody has asked for lately.
func (ps *partitions) closeIdle(now time.Time) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for p := range ps.all {
		if p.users > 0 {
			continue
		}
		// With no users, nothing else touches p. A lost cluster's log never changes, and is
		// slow to describe again.
		viewed, idle := p.log != nil && p.log.View() != nil, now.Sub(p.lastUsed)
		if idle < forgetFailedAfter || viewed && (idle < forgetAfter || ps.g.cfg.NoBroker && ps.g.ctx.Err() == nil) {
			continue
		}
		if p.log != nil {
			p.log.Close()
		}
		if delete(ps.all, p); ps.byID[p.id] == p {
			delete(ps.byID, p.id)
			delete(ps.names, p.id.topicID)
		}
	}
}

// nameOf returns the name of the topic in a request.
func (ps *partitions) nameOf(ctx context.Context, id partitionID) (string, error) {
	ps.mu.Lock()
	name, known := ps.names[id.topicID]
	ps.mu.Unlock()
	if known || id.topicID == (remotereader.UUID{}) {
		return id.topic + name, nil
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{TopicID: id.topicID}}
	resp, err := req.RequestWith(ctx, ps.g.brokers)
	if err != nil {
		return "", err
	}
	if len(resp.Topics) != 1 || resp.Topics[0].ErrorCode != 0 || resp.Topics[0].Topic == nil {
		return "", fmt.Errorf("the gateway's login sees no topic with the ID %s: %w", id.topicID, kerr.UnknownTopicID)
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.names[id.topicID] = *resp.Topics[0].Topic
	return *resp.Topics[0].Topic, nil
}

func (p *partition) String() string {
	if p.id.topic == "" {
		return fmt.Sprintf("%s-%d", p.id.topicID, p.id.index)
	}
	return fmt.Sprintf("%s-%d", p.id.topic, p.id.index)
}
