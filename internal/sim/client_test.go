package sim

import (
	"context"
	"errors"
	"slices"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/memstore"
	"github.com/ktier/ktier/internal/segmeta"
	"github.com/ktier/ktier/remotereader"
)

// A client is one consumer, and what its application holds.
type client struct {
	*consumer.Client
	held kgo.Fetches // polled, and not yet released
	done bool
}

// subscribe chooses where to start and stop, and tells the cursors.
func (w *world) subscribe() {
	w.options = append(w.cluster.ClientOpts(),
		consumer.Memory(leastBudget), consumer.CheckPeriod(w.CheckPeriod), consumer.Fallback(w.Policy), consumer.StorageRate(w.StorageRate),
		consumer.OnSwitch(func(s consumer.Switch) { w.note("switch: %v", s) }),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.DisableClientMetrics(), kgo.WithLogger(logger{w}),
	)
	for _, choice := range []struct {
		on  bool
		opt kgo.Opt
	}{
		{w.Committed, kgo.FetchIsolationLevel(kgo.ReadCommitted())},
		{w.KeepControl, kgo.KeepControlRecords()},
		{w.Reuse, consumer.ReuseBuffers()},
		{w.Poison, consumer.PoisonBuffers()},
		{w.Locator == byCustom, consumer.WithLocator(locator{w})},
		{w.Locator == byBucket, consumer.NoBroker()},
		{w.Group, kgo.ConsumerGroup("group")},
		{w.Group, kgo.DisableAutoCommit()},
		{w.Group, kgo.BlockRebalanceOnPoll()},
		{w.Group, kgo.HeartbeatInterval(300 * time.Millisecond)},
		{w.Group, kgo.Balancers(kgo.RangeBalancer())},
	} {
		if choice.on {
			w.options = append(w.options, choice.opt)
		}
	}

	starts := map[int32]kgo.Offset{}
	for _, p := range w.partitions {
		p.forgetPast()
		starts[p.index] = p.chooseStart()
		p.origin, p.until = p.next, unbounded
	}
	if w.Group || !slices.ContainsFunc(w.partitions, func(p *partition) bool { return starts[p.index] != kgo.NewOffset().AtStart() }) {
		w.options = append(w.options, kgo.ConsumeTopics(topic))
	} else {
		w.options = append(w.options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	}
	if w.Bounded {
		w.chooseEnd()
	}
}

func (p *partition) chooseStart() kgo.Offset {
	start := kgo.NewOffset().AtStart()
	switch p.next = p.start(); {
	case p.Locator == byBucket && p.Deletion:
		p.next = 0 // the bucket does not know the log start
	case p.Group || p.oneIn(2) || p.Bulk > 0 && !p.oneIn(10):
	case p.oneIn(2):
		p.next = p.chooseOffset(p.start())
		start = start.At(p.next)
	default:
		millis := p.between(firstMillis, p.clock+20)
		p.next, start = p.offsetAt(millis, p.Committed), start.AfterMilli(millis)
	}
	p.note("p%d: start at %v, which is %d", p.index, start, p.next)
	return start
}

// chooseOffset often lands in a damaged batch, or just before it.
func (p *partition) chooseOffset(low int64) int64 {
	high := p.readableEnd(p.Committed)
	if b := p.damaged; b != nil && b.first >= low && b.last < high && p.oneIn(2) {
		return p.between(max(b.first-1, low), b.last)
	}
	return p.between(low, high)
}

func (w *world) chooseEnd() {
	end, exact := kgo.NewOffset().AtEnd(), w.between(0, w.partitions[0].highest)
	if w.Group || w.Locator != byBucket && w.Bulk == 0 && w.oneIn(2) { // a group's members would each find another end
		end = end.At(exact)
	}
	for _, p := range w.partitions {
		if p.until = exact; end == kgo.NewOffset().AtEnd() {
			p.until = p.readableEnd(w.Committed)
		}
		w.note("p%d: until %v, which is %d", p.index, end, p.until)
	}
	w.options = append(w.options, consumer.Until(end))
}

func (w *world) join() {
	c, err := consumer.NewClient(w.cluster.ReaderOver(memstore.Faulty(w.cluster.Store(), w.bucket.decide)), w.options...)
	w.must(err)
	w.clients = append(w.clients, &client{Client: c})
	w.note("a client starts")
}

func (w *world) leave(c *client) {
	w.clients = slices.DeleteFunc(w.clients, func(other *client) bool { return other == c })
	c.CloseAllowingRebalance()
	w.note("a client has closed")
	if memory := c.Stats().Memory; memory != 0 {
		w.failf("%d bytes of the budget are in use after Close", memory)
	}
}

// useClient takes one step of the application.
func (w *world) useClient() {
	c, p := pick(w.dice, w.clients...), pick(w.dice, w.partitions...)
	w.act(
		action{12, func() { w.poll(c, pick[time.Duration](w.dice, 1, 5, 30, 200)*time.Millisecond) }},
		action{2, func() { time.Sleep(pick[time.Duration](w.dice, 1, 5, 30, 200) * time.Millisecond) }},
		action{when(w.Slow, 1), func() { time.Sleep(pick[time.Duration](w.dice, 700, 2300) * time.Millisecond) }},
		action{when(w.Seeks && w.settled, 2), func() { p.seek(c) }},
		action{when(w.Pauses, 1), func() {
			c.PauseFetchPartitions(map[string][]int32{topic: {p.index}})
			w.note("p%d: pause", p.index)
		}},
		action{when(w.Pauses, 1), w.resume},
		action{when(w.Group && len(w.clients) == 1, 4), w.join},
		action{when(len(w.clients) == 2, 1), func() { w.leave(c) }},
	)
}

func (w *world) resume() {
	c := w.clients[0]
	c.ResumeFetchPartitions(c.PauseFetchPartitions(nil))
	w.note("resume")
}

func (p *partition) seek(c *client) {
	low := p.start()
	if p.Locator != byBucket && p.oneIn(8) {
		low = 0
	}
	to := kgo.EpochOffset{Epoch: -1, Offset: p.chooseOffset(low)}
	var anchor *batch
	if live := p.live(); to.Offset > p.start() && p.oneIn(2) {
		if b := live.batches[live.search(to.Offset-1)]; b.first < to.Offset {
			anchor, to.Epoch = b, b.epoch
		}
	}
	synctest.Wait() // so that the position holds still
	if from := c.Stats().Partitions[p.index].Position; from >= 0 {
		p.origin += to.Offset - from
	} else {
		p.origin += to.Offset - p.next
	}
	c.SetOffsets(map[string]map[int32]kgo.EpochOffset{topic: {p.index: to}})
	p.moveTo(to.Offset, anchor)
	c.done = false
	p.note("p%d: seek to %+v", p.index, to)
}

// poll polls once, and checks all that comes back.
func (w *world) poll(c *client, wait time.Duration) {
	limit := 0
	if w.Limits {
		limit = pick(w.dice, 0, 1, 3, 20) * max(when(w.Bulk > 0, 20), 1)
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	before := c.Stats()
	fetches := c.PollRecords(ctx, limit)
	defer c.AllowRebalance()
	after := c.Stats()
	w.settled = w.settled || w.Group || len(after.Partitions) == w.Partitions && resolved(after)

	stale := w.checkFetches(c, fetches)
	if n := fetches.NumRecords(); limit > 0 && n > limit {
		w.failf("a poll for %d records returned %d", limit, n)
	}
	// What a broker has served may wait for a poll for any time, as in franz-go.
	if stale > after.Broker.Records+after.Fallback.Records-before.Broker.Records-before.Fallback.Records {
		w.failf("storage served records that left the log over %d check periods ago", leasePeriods)
	}
	if w.Group && fetches.NumRecords() > 0 {
		w.must(c.CommitUncommittedOffsets(context.Background()))
	}
	// The poll before this one must be intact until it is released.
	if w.Reuse || w.Poison {
		c.held.EachRecord(func(r *kgo.Record) { w.partitions[r.Partition].find(r) })
	}
	c.Release(c.held)
	c.held = fetches
}

func resolved(stats consumer.Stats) bool {
	return !slices.ContainsFunc(stats.Partitions, func(p consumer.PartitionStats) bool { return p.Position < 0 })
}

func (w *world) checkFetches(c *client, fetches kgo.Fetches) (stale int64) {
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		switch {
		case fetched.Partition < 0 && errors.Is(fetched.Err, context.DeadlineExceeded):
			return
		case errors.Is(fetched.Err, consumer.ErrDone):
			w.note("poll: done")
			for _, p := range w.partitions {
				// Another member's commit may be at the end of a dead branch.
				if !w.Group || len(p.branches) == 1 {
					p.skipToInAny(p.until)
				}
			}
			c.done = true
			return
		case fetched.Partition < 0 && w.Locator == byBucket && w.faulty():
			return // the topic could not be listed
		case fetched.Partition < 0:
			w.failf("an error with no cause: %v", fetched.Err)
		}
		p := w.partitions[fetched.Partition]
		if n := len(fetched.Records); n > 0 {
			w.note("p%d: poll %d records, %d to %d", p.index, n, fetched.Records[0].Offset, fetched.Records[n-1].Offset)
		}
		for _, r := range fetched.Records {
			if w.records++; p.checkRecord(r) {
				stale++
			}
		}
		if fetched.Err != nil {
			w.note("p%d: poll error: %v", p.index, fetched.Err)
			p.checkError(fetched.Err)
		}
	})
	return stale
}

// A locator is a user's metadata store. It knows nothing of lineages, and
// prefers the oldest upload.
type locator struct{ w *world }

func (l locator) Segments(_ context.Context, partition remotereader.Partition, offset int64) (found []remotereader.Segment, _ error) {
	for _, s := range l.w.partitions[partition.Index].broker.Segments() {
		if s.State == segmeta.CopyFinished && s.StartOffset <= offset && offset <= s.EndOffset {
			found = append(found, s.Segment)
		}
	}
	return found, nil
}

// A logger puts the client's log in the history.
type logger struct{ w *world }

func (l logger) Level() kgo.LogLevel {
	if l.w.verbose {
		return kgo.LogLevelInfo
	}
	return kgo.LogLevelNone
}

func (l logger) Log(_ kgo.LogLevel, msg string, keyvals ...any) { l.w.note("log: %s %v", msg, keyvals) }
