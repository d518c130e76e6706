// Package fetcher reads from the brokers what storage does not serve. A [Fetcher] owns a
// private kgo.Client with no group, and partitions are attached to it for a stretch of
// offsets at a time.
package fetcher

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/franz"
	"github.com/ktier/ktier/internal/franz/rawfetch"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/remotereader"
)

// longestTailWait caps kgo.FetchMaxWait for untiered data: a partition that leaves
// storage must wait out the long poll that its broker is in.
const longestTailWait = 500 * time.Millisecond

// Config is what a Fetcher works from.
type Config struct {
	Tier     *tier.Tier
	Settings *franz.Settings
	Memory   int64

	// Fallback is true if the Fetcher reads tiered data, at the tier's fallback rate.
	Fallback bool

	Caller Caller
}

// A Caller is where a Fetcher's records wait for a poll. It is called with no lock held.
type Caller interface {
	// Queued reports whether a poll could take some of the Fetcher's records now, and
	// returns the partitions that have some which it could not.
	Queued() (pollable bool, stuck map[leader.Key]bool)

	// Fail is given an error that stops the Fetcher.
	Fail(err error)
}

// A Fetcher fetches the partitions that are attached to it, and starts when the first
// one is. Its client leaves the batches as the broker sent them, for its backlog to
// decode. It is safe for concurrent use, and calls nothing while it holds its lock.
type Fetcher struct {
	cfg     Config
	ctx     context.Context
	wg      sync.WaitGroup
	fetched atomic.Int64
	nudged  chan struct{}
	hooks   forwarder

	mu        sync.Mutex // guards the fields below
	want      wish
	started   bool
	dirty     bool                // the client does not reflect want
	stale     bool                // the same, in a way that can wait for the next tick
	interrupt context.CancelFunc  // ends the current poll
	heard     map[int32]time.Time // when each leader last gave records
	notBefore time.Time           // when the rate allows the next poll
	busy      bool                // it has records to decode or to deliver
	withheld  bool                // it has batches for a partition that cannot take them yet

	// These belong to the Fetcher's goroutine.
	client   *kgo.Client
	backlog  backlog
	applied  wish
	rate     int64 // 0 for no limit
	limiter  *rate.Limiter
	paused   map[leader.Key]bool
	topicIDs map[string]remotereader.UUID
}

// A wish is what the client should be doing.
type wish struct {
	attached map[leader.Key]*Attachment
	isPaused func(leader.Key) bool
	settings franz.FetchSettings
}

// New returns a Fetcher that runs until ctx ends.
func New(ctx context.Context, cfg Config) *Fetcher {
	f := &Fetcher{
		cfg: cfg, ctx: ctx, nudged: make(chan struct{}, 1), interrupt: func() {},
		want:  wish{make(map[leader.Key]*Attachment), func(leader.Key) bool { return false }, cfg.Settings.Fetch},
		heard: make(map[int32]time.Time), paused: make(map[leader.Key]bool), topicIDs: make(map[string]remotereader.UUID),
		backlog: backlog{tier: cfg.Tier, roundSize: cfg.Memory / roundShare},
	}
	f.hooks = forwarder{&cfg.Settings.Hooks, &f.fetched, new(sync.Map)}
	return f
}

// Wait returns once the Fetcher has stopped. No partition may be attached meanwhile.
func (f *Fetcher) Wait() { f.wg.Wait() }

// SetPaused replaces the test for a paused partition, which must not change its answers.
func (f *Fetcher) SetPaused(isPaused func(leader.Key) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.want.isPaused = isPaused
	f.changed()
}

// Reconfigure changes the seed brokers or the sizes of fetches.
func (f *Fetcher) Reconfigure(settings franz.FetchSettings) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.want.settings = settings
	f.changed()
}

// Drained says that polls have taken all of the Fetcher's records for some partition.
func (f *Fetcher) Drained() { await.Nudge(f.nudged) }

// Tick must be called a few times a second, for the changes that nothing announces.
func (f *Fetcher) Tick() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stale {
		f.changed()
	}
	if f.withheld {
		f.interrupt()
	}
	await.Nudge(f.nudged) // a poll may no longer be able to take the records that it waits on
}

// changed has the goroutine look at f.want again. The caller holds f.mu.
func (f *Fetcher) changed() {
	f.dirty = true
	f.interrupt()
	await.Nudge(f.nudged)
}

// handedOver is changed, for a partition that has left storage or reached its end. Each
// change makes kgo drop its fetches and load metadata, so these are gathered while
// other partitions are reading storage. The caller holds f.mu.
func (f *Fetcher) handedOver() {
	if !f.cfg.Fallback && f.cfg.Tier.Reading() {
		f.stale = true
	} else {
		f.changed()
	}
}

// HeldBack reports whether something other than a leader explains why a partition of
// that leader has had no records since a time: the caller, the rate, or other partitions.
func (f *Fetcher) HeldBack(leaderID int32, since time.Time) bool {
	pollable, _ := f.cfg.Caller.Queued()
	f.mu.Lock()
	defer f.mu.Unlock()
	// Up to Kafka 4.1, a fetch reads only one partition from the tier.
	return pollable || f.busy || time.Now().Before(f.notBefore) || f.heard[leaderID].After(since)
}

func (f *Fetcher) run() {
	f.mu.Lock()
	s := f.want.settings
	f.mu.Unlock()
	f.applied.settings = s
	maxBytes, maxPartBytes := f.limits(f.applied)
	maxWait := s.MaxWait // up to Kafka 3.7, also the deadline of a remote read
	if !f.cfg.Fallback {
		maxWait = min(maxWait, longestTailWait)
	}
	client, err := kgo.NewClient(append(slices.Concat(s.Opts, rawfetch.Options(s.Dial, s.MaxReadBytes)),
		kgo.SeedBrokers(s.Seeds...), kgo.WithHooks(f.hooks), kgo.DisableClientMetrics(),
		kgo.FetchMaxBytes(maxBytes), kgo.FetchMaxPartitionBytes(maxPartBytes), kgo.FetchMaxWait(maxWait),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // resets are the caller's to make
	)...)
	if err != nil {
		f.cfg.Caller.Fail(err)
		return
	}
	f.client = client
	defer client.Close()
	defer f.backlog.clear()
	for f.ctx.Err() == nil {
		f.step()
	}
}

// limits keeps one fetch from every leader within a sixteenth of the budget, and
// within a quarter of a second at the rate.
func (f *Fetcher) limits(w wish) (maxBytes, maxPartBytes int32) {
	leaders := make(map[int32]bool)
	for _, a := range w.attached {
		leaders[a.log.View().Leader] = true
	}
	most := f.cfg.Memory / 16
	if f.rate > 0 {
		most = min(most, f.rate/4)
	}
	most = max(min(int64(w.settings.MaxBytes), most/int64(max(len(leaders), 1))), 1)
	return int32(most), min(w.settings.MaxPartBytes, int32(most))
}

// step does the first of these that is called for: apply changes, deliver a round of
// records, decode one, or poll.
func (f *Fetcher) step() {
	f.backlog.account()
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	pollable, stuck := f.cfg.Caller.Queued()
	rateChanged := f.followRate()

	f.mu.Lock()
	if f.dirty || rateChanged {
		want := f.want
		want.attached, f.dirty, f.stale = maps.Clone(want.attached), false, false
		f.mu.Unlock()
		f.reconcile(want)
		return
	}
	// Decoding for a partition that is paused or stuck would only pile records up.
	due := slices.DeleteFunc(slices.Clone(f.backlog.stored), func(a *Attachment) bool { return f.want.isPaused(a.key) || stuck[a.key] })
	decoded, wait := len(f.backlog.decoded) > 0, time.Until(f.notBefore)
	f.busy, f.withheld = decoded || len(due) > 0, len(due) < len(f.backlog.stored)
	f.interrupt = cancel
	f.mu.Unlock()

	switch {
	case decoded && pollable:
		select {
		case <-f.nudged:
		case <-ctx.Done():
		}
	case decoded:
		f.backlog.deliverRound()
	case len(due) > 0:
		f.backlog.decodeRound(due)
	case wait > 0:
		await.Sleep(ctx, wait)
	default:
		f.distribute(f.client.PollFetches(ctx))
		f.payForFetches()
	}
}
