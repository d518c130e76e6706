package gateway

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
)

// doubt has the partition checked again before its next use.
func (p *partition) doubt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doubts++
}

// upToDate starts a check if one is due. It returns a channel to wait on, or nil if this client
// need not wait. epoch is the leader epoch that the client knows. If offset is not negative,
// the check also finds out whether that is tiered.
func (p *partition) upToDate(epoch int32, offset int64) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	age, v := time.Since(p.checked), p.view()
	due := v == nil || p.outdated(v, epoch) || v.Live() && age >= p.g.cfg.CheckPeriod
	if p.failure != nil {
		due = age >= 10*recheckPause
	}
	if due && p.checking == nil && (v != nil || p.g.partitions.firstChecks.TryAcquire(1)) {
		done := make(chan struct{})
		p.checking = done
		p.spawn(func() {
			defer close(done)
			if v == nil {
				defer p.g.partitions.firstChecks.Release(1)
			}
			p.check(recheckPause-age, offset)
		})
	}
	// Nobody waits for a routine check, or for each attempt to fail.
	if p.failure != nil || v != nil && !p.expired(v) && (!p.outdated(v, epoch) || p.untiered(v, offset)) {
		return nil
	}
	return p.checking
}

// outdated reports whether the view is known to be wrong, or older than a client's leader
// epoch. The caller holds p.mu, as for the next three.
func (p *partition) outdated(v *leader.View, epoch int32) bool {
	return p.doubts > 0 || v.Live() && epoch > v.LeaderEpoch
}

// expired reports whether the last check is too long ago to go by, as after a pause in reading.
func (p *partition) expired(v *leader.View) bool {
	return p.checked.IsZero() || v.Live() && time.Since(p.checked) >= 2*p.g.cfg.CheckPeriod
}

// untiered reports whether an offset is the broker's to serve, from its disk.
func (p *partition) untiered(v *leader.View, offset int64) bool {
	return offset >= max(p.untieredFrom, v.LocalStart)
}

// view returns the latest view, or nil.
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
	doubts := p.doubts
	p.mu.Unlock()

	log, err := p.refresh(ctx)
	var untieredFrom int64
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
	p.checking, p.checked, p.failure = nil, time.Now(), err
	if err == nil {
		p.doubts, p.untieredFrom, p.seenEnd, p.endInDoubt = p.doubts-doubts, untieredFrom, 0, openEnd != nil
	}
}

func (p *partition) refresh(ctx context.Context) (*tier.Partition, error) {
	name, err := p.g.partitions.nameOf(ctx, p.id)
	if err != nil {
		return nil, err
	}
	if !isTopicName(name) {
		return nil, kerr.UnknownTopicOrPartition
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

// findUntiered returns an offset from which the broker is to serve: the one that a client wants,
// if that is on the broker's disk and cannot be found in the bucket, and otherwise the log's
// end. That spares readers of the tail a cursor.
func findUntiered(ctx context.Context, p *tier.Partition, offset int64) int64 {
	ctx, cancel := context.WithTimeout(ctx, localPatience)
	defer cancel()
	v := p.View()
	if offset < v.LocalStart || offset >= v.HighWatermark {
		return v.HighWatermark
	}
	if _, err := (tier.Log{Partition: p}).Locate(ctx, offset); err != nil {
		return offset
	}
	return v.HighWatermark
}

// await returns the partition's log once it has a view that is up to date.
func (p *partition) await(ctx context.Context, epoch int32) (*tier.Partition, error) {
	p.upToDate(epoch, -1)
	p.mu.Lock()
	done, failing := p.checking, p.failure != nil
	p.mu.Unlock()
	if done != nil && !failing {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checked.IsZero() {
		return nil, errors.New("too many partitions are being checked at once")
	}
	return p.log, p.failure
}
