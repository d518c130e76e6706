package consumer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/internal/franz/rawfetch"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

// longestFetchWait caps kgo.FetchMaxWait for the tail: a partition that is handed
// over must wait out the long poll that its broker is in.
const longestFetchWait = 500 * time.Millisecond

// A pump owns a private kgo.Client, with no group, that fetches the partitions
// now attached to it. It starts when the first one is. The client leaves the
// batches as the broker sent them, for the pump's backlog to decode.
type pump struct {
	c       *Client
	source  Source
	fetched atomic.Int64
	nudged  chan struct{}
	hooks   forwarder

	// These are guarded by c.mu.
	started   bool
	wanted    map[leader.Key]*attachment
	dirty     bool                // the client does not reflect wanted, the pauses or the settings
	stale     bool                // the same, in a way that can wait for the next house tick
	interrupt context.CancelFunc  // ends the current poll
	waiting   map[*partition]int  // entries of ours that are queued
	heard     map[int32]time.Time // when each leader last gave records
	notBefore time.Time           // when the rate allows the next poll
	busy      bool                // it has records to decode or to queue
	withheld  bool                // it has batches for a partition that cannot take them yet

	// These belong to the pump's goroutine.
	client   *kgo.Client
	backlog  backlog
	seeds    []string
	active   map[leader.Key]*attachment
	paused   map[leader.Key]bool
	topicIDs map[string]remotereader.UUID
}

func newPump(c *Client, source Source) *pump {
	pm := &pump{
		c: c, source: source, nudged: make(chan struct{}, 1), interrupt: func() {},
		wanted: make(map[leader.Key]*attachment), waiting: make(map[*partition]int), heard: make(map[int32]time.Time),
		active: make(map[leader.Key]*attachment), paused: make(map[leader.Key]bool),
		topicIDs: make(map[string]remotereader.UUID), backlog: backlog{engine: c.engine},
	}
	pm.hooks = forwarder{&c.hooks, &pm.fetched, new(sync.Map)}
	return pm
}

// rate returns the bytes that may be fetched each second, or 0 for no limit.
func (pm *pump) rate() int64 {
	if pm.source == FromFallback {
		return pm.c.fallbackRate()
	}
	return 0
}

// changed has the pump look at its state again. The caller holds c.mu.
func (pm *pump) changed() {
	pm.dirty = true
	pm.interrupt()
	await.Nudge(pm.nudged)
}

// handedOver is changed, for a partition that has left storage or reached its
// end. Each change makes kgo drop its fetches and load metadata, so while other
// partitions keep the caller busy these are gathered. The caller holds c.mu.
func (pm *pump) handedOver() {
	if pm.source == FromBroker && pm.c.onStorage > 0 {
		pm.stale = true
	} else {
		pm.changed()
	}
}

// tick is called at each house tick. The caller holds c.mu.
func (pm *pump) tick() {
	if pm.stale {
		pm.changed()
	}
	if pm.withheld {
		pm.interrupt()
	}
	await.Nudge(pm.nudged) // a queue that it waits for may have become undeliverable
}

// heldBack reports whether the pump is waiting for the caller or for the rate,
// rather than for a broker. The caller holds c.mu.
func (pm *pump) heldBack() bool {
	now := time.Now()
	return pm.busy || pm.awaitsCaller(now) || now.Before(pm.notBefore)
}

// awaitsCaller reports whether a poll could take records that the pump has
// queued. The caller holds c.mu.
func (pm *pump) awaitsCaller(now time.Time) bool {
	for p := range pm.waiting {
		if p.deliverable(now) {
			return true
		}
	}
	return false
}

func (pm *pump) run() {
	c := pm.c
	c.mu.Lock()
	settings := c.fetch
	c.unlock()
	maxBytes, maxPartBytes := pm.limits(settings, nil)
	maxWait := settings.maxWait // up to Kafka 3.7, also the deadline of a remote read
	if pm.source == FromBroker {
		maxWait = min(maxWait, longestFetchWait)
	}
	client, err := kgo.NewClient(append(slices.Concat(settings.opts, rawfetch.Options(settings.dial, settings.maxReadBytes)),
		kgo.SeedBrokers(settings.seeds...), kgo.WithHooks(pm.hooks), kgo.DisableClientMetrics(),
		kgo.FetchMaxBytes(maxBytes), kgo.FetchMaxPartitionBytes(maxPartBytes), kgo.FetchMaxWait(maxWait),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // resets are ours to make
	)...)
	if err != nil {
		c.mu.Lock()
		c.notice("", -1, err)
		c.unlock()
		return
	}
	pm.client, pm.seeds = client, settings.seeds
	defer client.Close()
	defer pm.backlog.clear()
	for c.ctx.Err() == nil {
		pm.step()
	}
}

// limits keeps one fetch from every leader within a sixteenth of the budget, and
// within a quarter of a second at the rate.
func (pm *pump) limits(s fetchSettings, wanted map[leader.Key]*attachment) (maxBytes, maxPartBytes int32) {
	leaders := make(map[int32]bool)
	for _, a := range wanted {
		leaders[a.leader()] = true
	}
	most := pm.c.cfg.memory / 16
	if rate := pm.rate(); rate > 0 {
		most = min(most, rate/4)
	}
	most = max(min(int64(s.maxBytes), most/int64(max(len(leaders), 1))), 1)
	return int32(most), min(s.maxPartBytes, int32(most))
}

// step does the first of these that is called for: apply changes, queue a round
// of records, decode one, or poll.
func (pm *pump) step() {
	c := pm.c
	pm.backlog.settle()
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.mu.Lock()
	if pm.dirty {
		wanted, pauses, settings := maps.Clone(pm.wanted), c.paused, c.fetch
		pm.dirty, pm.stale = false, false
		c.unlock()
		pm.reconcile(wanted, pauses, settings)
		return
	}
	now := time.Now()
	due := pm.due(now)
	decoded := len(pm.backlog.decoded) > 0
	awaitsCaller, wait := decoded && pm.awaitsCaller(now), pm.notBefore.Sub(now)
	pm.busy, pm.withheld = decoded || len(due) > 0, len(due) < len(pm.backlog.stored)
	pm.interrupt = cancel
	c.unlock()

	switch {
	case awaitsCaller:
		select {
		case <-pm.nudged:
		case <-ctx.Done():
		}
	case decoded:
		pm.backlog.fileRound()
	case len(due) > 0:
		pm.backlog.decodeRound(due)
	case wait > 0:
		await.Sleep(ctx, wait)
	default:
		pm.file(pm.client.PollFetches(ctx))
	}
}

// due returns the attachments whose batches may be decoded: not those whose
// records would only pile up. The caller holds c.mu.
func (pm *pump) due(now time.Time) []*attachment {
	return slices.DeleteFunc(slices.Clone(pm.backlog.stored), func(a *attachment) bool {
		return pm.c.paused.has(a.p.key) || pm.waiting[a.p] > 0 && !a.p.deliverable(now)
	})
}

// reconcile makes the client fetch what is wanted. Each removal costs the other
// partitions their buffered fetches, so all the changes are made together.
func (pm *pump) reconcile(wanted map[leader.Key]*attachment, pauses pauses, settings fetchSettings) {
	pm.client.UpdateFetchMaxBytes(pm.limits(settings, wanted))
	if !slices.Equal(pm.seeds, settings.seeds) {
		pm.seeds = settings.seeds
		_ = pm.client.UpdateSeedBrokers(pm.seeds...) // the embedded client took them
	}
	remove, pause, resume := make(map[string][]int32), make(map[string][]int32), make(map[string][]int32)
	add := make(map[string]map[int32]kgo.Offset)
	for key, a := range pm.active {
		if wanted[key] != a {
			remove[key.Topic] = append(remove[key.Topic], key.Partition)
		}
	}
	pm.client.RemoveConsumePartitions(remove)
	for key, a := range wanted {
		if paused := pauses.has(key); paused && !pm.paused[key] {
			pause[key.Topic] = append(pause[key.Topic], key.Partition)
		} else if !paused && pm.paused[key] {
			resume[key.Topic] = append(resume[key.Topic], key.Partition)
		}
		pm.paused[key] = pauses.has(key)
		if pm.active[key] == a {
			continue
		}
		if id, seen := pm.topicIDs[key.Topic]; seen && id != a.topicID {
			pm.client.PurgeTopicsFromClient(key.Topic) // kgo keeps to the first topic of a name
		}
		pm.topicIDs[key.Topic] = a.topicID
		if add[key.Topic] == nil {
			add[key.Topic] = make(map[int32]kgo.Offset)
		}
		add[key.Topic][key.Partition] = kgo.NoResetOffset().At(a.from.Offset).WithEpoch(a.from.Epoch)
	}
	pm.client.PauseFetchPartitions(pause)
	if len(resume) > 0 {
		pm.client.ResumeFetchPartitions(resume)
	}
	pm.client.AddConsumePartitions(add)
	pm.active = wanted
}

// file hands a poll's results to the attachments that they were fetched for.
func (pm *pump) file(fetches kgo.Fetches) {
	// After a truncation kgo fetches on, and puts its error behind those records.
	fetches.EachError(func(topic string, partition int32, err error) {
		_, diverged := errors.AsType[*kgo.ErrDataLoss](err)
		if a := pm.active[leader.Key{Topic: topic, Partition: partition}]; a != nil && diverged {
			a.end(err)
		}
	})
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, part := range topic.Partitions {
				a := pm.active[leader.Key{Topic: topic.Topic, Partition: part.Partition}]
				switch {
				case a == nil:
					pm.spread(topic.Topic, part)
				case topic.TopicID != [16]byte{} && topic.TopicID != a.topicID:
					a.end(locate.ErrRecreated)
				default:
					a.receive(part)
				}
			}
		}
	}
	if rate := pm.rate(); rate > 0 {
		cost := time.Duration(float64(pm.fetched.Swap(0)) / float64(rate) * float64(time.Second))
		pm.c.mu.Lock()
		// A little credit is kept, so that time spent fetching is not paid twice.
		if oldest := time.Now().Add(-periodicCheckEvery); pm.notBefore.Before(oldest) {
			pm.notBefore = oldest
		}
		pm.notBefore = pm.notBefore.Add(cost)
		pm.c.unlock()
	}
}

// spread gives an error that names no partition to all that it concerns.
func (pm *pump) spread(topic string, part kgo.FetchPartition) {
	if part.Err == nil || part.Partition >= 0 || errors.Is(part.Err, context.Canceled) {
		return
	}
	for key, a := range pm.active {
		if topic == "" || topic == key.Topic {
			a.receive(kgo.FetchPartition{Err: part.Err})
		}
	}
}

// retriedByKgo reports whether kgo goes on by itself after showing us err.
func (pm *pump) retriedByKgo(err error) bool {
	return pm.c.keepRetryable && kerr.IsRetriable(err) && !errors.Is(err, kerr.UnknownTopicID)
}
