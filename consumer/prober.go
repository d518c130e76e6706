package consumer

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/recovery"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

// segmentProbesPerSecond bounds the probes of single segments over a whole
// client. A wrong prefix makes every partition's segment look bad.
const segmentProbesPerSecond = 20

// A prober paces the attempts to return to storage, called probes. Partitions
// that wait for the whole bucket take turns, so that the client makes one probe
// after each back-off. A partition that waits for one segment keeps its own
// schedule, since its probes say nothing about the others.
type prober struct {
	turn          chan struct{} // its holder owns failures
	failures      int
	segmentProbes *rate.Limiter

	mu      sync.Mutex                   // guards waiting
	waiting map[*partition]chan struct{} // a nudge makes the partition probe out of turn
}

func newProber() *prober {
	return &prober{
		turn: make(chan struct{}, 1), waiting: make(map[*partition]chan struct{}),
		segmentProbes: rate.NewLimiter(segmentProbesPerSecond, segmentProbesPerSecond),
	}
}

// await returns true once storage can serve p's tail, and false if ctx ends.
func (pr *prober) await(ctx context.Context, p *partition, reason fallback.Reason) bool {
	if !recovery.OneSegment(reason) {
		return pr.awaitBucket(ctx, p)
	}
	for failures := p.history.Failures(); await.Sleep(ctx, backoff(failures)); failures++ {
		if await.Sleep(ctx, pr.segmentProbes.Reserve().Delay()) && p.probe(ctx) {
			return true
		}
	}
	return false
}

func (pr *prober) awaitBucket(ctx context.Context, p *partition) bool {
	nudged := make(chan struct{}, 1)
	pr.mu.Lock()
	pr.waiting[p] = nudged
	pr.mu.Unlock()
	worked := false
	for !worked && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-nudged:
			worked = p.probe(ctx)
		case pr.turn <- struct{}{}:
			worked = pr.takeTurn(ctx, p)
		}
	}
	pr.mu.Lock()
	defer pr.mu.Unlock()
	if delete(pr.waiting, p); worked {
		for _, other := range pr.waiting {
			await.Nudge(other)
		}
	}
	return worked
}

func (pr *prober) takeTurn(ctx context.Context, p *partition) bool {
	defer func() { <-pr.turn }()
	if !await.Sleep(ctx, backoff(p.history.Failures()+pr.failures)) {
		return false
	}
	if p.probe(ctx) {
		pr.failures = 0
		return true
	}
	if ctx.Err() == nil {
		pr.failures++
		pr.nudgeLastServed(p)
	}
	return false
}

// nudgeLastServed asks the partition that storage served most recently to probe
// too. The one that has just failed may have an object that always will.
func (pr *prober) nudgeLastServed(failed *partition) {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	last := failed
	for p := range pr.waiting {
		if p.lastServed.Load() > last.lastServed.Load() {
			last = p
		}
	}
	if last != failed {
		await.Nudge(pr.waiting[last])
	}
}

// probe reads the tail's batch from storage, as a real read would, and drops it.
func (p *partition) probe(ctx context.Context) bool {
	tail, _ := p.cursor()
	if !p.tailIsLive() {
		return true
	}
	err := p.c.engine.Read(ctx, p.locator, tail.Offset, tail.Offset+1, (*pipeline.Chunk).Discard)
	if err == nil || errors.Is(err, locate.ErrNotTiered) && p.c.cluster != nil {
		return true
	}
	if errors.Is(err, pipeline.ErrOpenAtEnd) && p.c.cluster == nil {
		return true // storage works, and the feed ends the partition here
	}
	if ctx.Err() == nil {
		failure := storageError(p.key.Topic, p.key.Partition, tail.Offset, err)
		p.locator.Doubt(ctx, err)
		p.c.log(kgo.LogLevelInfo, "storage is still failing", p.key, failure.Error())
		if !p.c.cfg.policy.Allowed() || tail.Offset < p.locator.View().BrokerStart {
			p.report(ctx, failure)
		}
	}
	return false
}
