package consumer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/recovery"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

const (
	// leasePeriods is for how many check periods a view vouches for storage.
	leasePeriods = 3

	// Leaders move within moments, so the first retries of a view are quick.
	firstViewWait   = 50 * time.Millisecond
	longestViewWait = 5 * time.Second

	// missingTopicTries is how often a topic that we have seen must be reported
	// unknown before the caller is told. One broker's metadata can lag.
	missingTopicTries = 4
)

// watch takes a new view every check period. All partitions do so at the same
// moments, so that their questions share requests.
func (p *partition) watch() {
	period := p.c.cfg.checkPeriod
	for await.Sleep(p.ctx, period-time.Since(p.c.born)%period) {
		if p.locator.View() == nil {
			continue // the feed is trying for the first
		}
		check, cancel := context.WithTimeout(p.ctx, leasePeriods*period)
		err := p.refresh(check)
		if cancel(); err == nil || p.ctx.Err() != nil {
			continue
		}
		p.c.mu.Lock()
		if isRefusal(err) {
			p.verified = time.Time{}
		}
		// What cannot be delivered must not hold the budget. The new feed waits for
		// a view, and reports a refusal.
		if !p.vouched(time.Now()) && p.usesStorage() || errors.Is(err, kerr.UnknownTopicID) {
			p.restart()
		}
		p.c.unlock()
	}
}

// vouched reports whether records from storage may be delivered. The caller holds c.mu.
func (p *partition) vouched(now time.Time) bool {
	return p.c.cluster == nil || now.Sub(p.verified) < leasePeriods*p.c.cfg.checkPeriod
}

// isRefusal reports whether a view failed because the partition may not be read.
func isRefusal(err error) bool {
	return !leader.Transient(err) || errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// refresh takes a new view, and restarts the feed if what it has read from
// storage may no longer be in the log.
func (p *partition) refresh(ctx context.Context) error {
	v, old, err := p.locator.Refresh(ctx)
	if err != nil {
		return err
	}
	c := p.c
	c.mu.Lock()
	defer c.unlock()
	if p.bounds != nil && p.bounds.TopicID != (remotereader.UUID{}) && v.Partition.TopicID != (remotereader.UUID{}) &&
		p.bounds.TopicID != v.Partition.TopicID {
		return fmt.Errorf("the range is for topic ID %s, but %q now has the ID %s: %w",
			p.bounds.TopicID, p.key.Topic, v.Partition.TopicID, locate.ErrRecreated)
	}
	if p.view == nil || !v.Taken.Before(p.view.Taken) {
		p.view, p.verified, p.answered = v, v.Taken, time.Now()
	}
	if old != nil && p.usesStorage() && (!v.Extends(old) || v.LogStart > old.LogStart && v.LogStart > p.pos.Offset) {
		p.restart()
	}
	if len(p.queue) > 0 {
		c.wake()
	}
	await.Nudge(p.checked)
	return nil
}

// awaitView retries until it has a new view, and reports false if the feed ends
// first. Like franz-go, it tells the caller of refusals but not of outages.
func (p *partition) awaitView(ctx context.Context) bool {
	for tries := 1; ; tries++ {
		err := p.refresh(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		p.c.log(kgo.LogLevelWarn, "cannot check the partition", p.key, err.Error())
		wait := viewWait(tries)
		switch {
		case errors.Is(err, locate.ErrBucket):
			tail, _ := p.cursor()
			p.report(ctx, storageError(p.key.Topic, p.key.Partition, tail.Offset, err))
			wait = backoff(tries)
		case !leader.Transient(err), errors.Is(err, locate.ErrRecreated):
			p.report(ctx, err)
			wait = max(wait, firstViewWait*10)
		case isRefusal(err) && tries >= missingTopicTries && p.locator.View() != nil:
			p.report(ctx, fmt.Errorf("the topic was deleted: %w", kerr.UnknownTopicID))
		}
		if !await.Sleep(ctx, wait) {
			return false
		}
	}
}

func backoff(failures int) time.Duration { return recovery.Backoff(failures, rand.Float64()) }

func viewWait(tries int) time.Duration {
	return min(firstViewWait<<min(tries-1, 10), longestViewWait)
}
