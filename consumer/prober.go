package consumer

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/locate"
	"github.com/ktier/ktier/internal/pipeline"
)

// A prober paces the attempts on a failing bucket for the whole client: the
// partitions that wait for it take turns, one probe after each back-off.
type prober struct {
	turn     chan struct{} // its holder owns failures
	failures int

	mu        *sync.Mutex   // guards recovered
	recovered chan struct{} // closed, and replaced, when a probe works
}

func newProber() prober {
	return prober{turn: make(chan struct{}, 1), mu: new(sync.Mutex), recovered: make(chan struct{})}
}

// await returns true once storage can serve p's tail, and false if ctx ends. If
// the failure was one segment's, p probes alone.
func (pr *prober) await(ctx context.Context, p *partition, alone bool) bool {
	if alone {
		for failures := p.history.Failures(); await.Sleep(ctx, backoff(failures)); failures++ {
			if p.probe(ctx) {
				return true
			}
		}
		return false
	}
	for ctx.Err() == nil {
		pr.mu.Lock()
		recovered := pr.recovered
		pr.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-recovered:
			if p.probe(ctx) {
				return true
			}
		case pr.turn <- struct{}{}:
			if pr.takeTurn(ctx, p) {
				return true
			}
		}
	}
	return false
}

func (pr *prober) takeTurn(ctx context.Context, p *partition) bool {
	defer func() { <-pr.turn }()
	if !await.Sleep(ctx, backoff(p.history.Failures()+pr.failures)) {
		return false
	}
	if !p.probe(ctx) {
		if ctx.Err() == nil {
			pr.failures++
		}
		return false
	}
	pr.failures = 0
	pr.mu.Lock()
	defer pr.mu.Unlock()
	close(pr.recovered)
	pr.recovered = make(chan struct{})
	return true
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
