package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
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
	stale    bool            // something has shown that the view is out of date
	failure  error           // why the last check failed
	replaced bool            // its topic has been deleted and created again

	// untieredFrom is an offset from which nothing was tiered, as of the last check.
	untieredFrom int64
	fallbacks    []*fallbackSpan
	seenEnd      int64 // the highest high watermark in a reply since the last check

	bucketEnd // with NoBroker
}

// partitions are those that clients have asked for lately.
type partitions struct {
	g *Gateway

	mu    sync.Mutex // guards the fields below
	byID  map[partitionID]*partition
	all   map[*partition]bool // those too whose topic has been replaced
	names map[remotereader.UUID]string
}

func newPartitions(g *Gateway) *partitions {
	return &partitions{g: g, byID: make(map[partitionID]*partition), all: make(map[*partition]bool), names: make(map[remotereader.UUID]string)}
}

// use returns a partition, which stays open until the caller calls release.
func (ps *partitions) use(id partitionID) *partition {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byID[id]
	if p == nil {
		p = &partition{g: ps.g, id: id}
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

// doubt has the partition checked again before its next use.
func (p *partition) doubt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale = true
}

// upToDate starts a check if one is due, and returns a channel to wait on, or nil if the
// partition is ready. epoch is the leader epoch that the client knows. If offset is not
// negative, the partition is also to know whether that is tiered.
func (p *partition) upToDate(epoch int32, offset int64) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	age, v := time.Since(p.checked), p.view()
	due := v == nil || p.stale || p.failure != nil || v.Live() && (age >= p.g.cfg.CheckPeriod || epoch > v.LeaderEpoch)
	switch {
	case !due || p.failure != nil && age < 10*recheckPause:
		return nil
	case p.checking == nil:
		done := make(chan struct{})
		p.checking = done
		p.spawn(func() {
			defer close(done)
			p.check(recheckPause-age, offset)
		})
	}
	if p.failure != nil {
		return nil // requests need not wait for each attempt to fail
	}
	return p.checking
}

// view returns the latest view, or nil. The caller holds p.mu.
func (p *partition) view() *leader.View {
	if p.log == nil {
		return nil
	}
	return p.log.View()
}

// check takes a new view after a pause.
func (p *partition) check(pause time.Duration, offset int64) {
	g := p.g
	ctx := g.tier.Counted(g.ctx)
	if !g.cfg.NoBroker {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, checkPatience)
		defer cancel()
	}
	await.Sleep(ctx, pause)
	p.mu.Lock()
	p.stale = false
	p.mu.Unlock()

	log, err := p.refresh(ctx)
	untieredFrom := leader.Unbounded
	var openEnd error
	if err == nil {
		openEnd, err = log.ConfirmEnd(ctx)
	}
	if err == nil {
		untieredFrom = findUntiered(ctx, log, offset)
	}
	missing := errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
	if problem := errors.Join(err, openEnd); problem != nil && !missing && g.ctx.Err() == nil {
		g.log.warn("cannot check a partition", slog.String("partition", p.String()), slog.String("detail", problem.Error()))
	}
	if errors.Is(err, locate.ErrRecreated) && p.id.topic != "" {
		g.partitions.mu.Lock()
		if g.partitions.byID[p.id] == p {
			delete(g.partitions.byID, p.id) // the next request starts afresh
		}
		g.partitions.mu.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checking, p.checked, p.failure, p.untieredFrom = nil, time.Now(), err, untieredFrom
	p.replaced = errors.Is(err, locate.ErrRecreated)
	p.seenEnd, p.endInDoubt = 0, openEnd != nil
}

func (p *partition) refresh(ctx context.Context) (*tier.Partition, error) {
	name, err := p.g.partitions.nameOf(ctx, p.id)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	if p.log == nil {
		p.log = p.g.tier.Track(leader.Key{Topic: name, Partition: p.id.index})
		p.log.TopicID = p.id.topicID
	}
	log := p.log
	p.mu.Unlock()
	return log, log.Refresh(ctx)
}

// findUntiered returns an offset from which nothing is tiered: the one that a client wants
// if that is so, and otherwise the log's end. That spares readers of the tail a cursor.
func findUntiered(ctx context.Context, p *tier.Partition, offset int64) int64 {
	v := p.View()
	if offset < v.LocalStart || offset >= v.HighWatermark {
		return v.HighWatermark
	}
	if _, err := (tier.Log{Partition: p}).Locate(ctx, offset); errors.Is(err, locate.ErrNotTiered) {
		return offset
	}
	return v.HighWatermark
}

func (p *partition) String() string {
	if p.id.topic == "" {
		return fmt.Sprintf("%s-%d", p.id.topicID, p.id.index)
	}
	return fmt.Sprintf("%s-%d", p.id.topic, p.id.index)
}

// await returns the partition's log once it has a view that is up to date.
func (p *partition) await(ctx context.Context, epoch int32) (*tier.Partition, error) {
	if done := p.upToDate(epoch, -1); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log, p.failure
}
