package consumer

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// pollShare is the fraction of the budget after which a poll takes no more.
	// What the caller holds is outside the budget.
	pollShare = 32

	// drainEvery is how often a poll that has records also collects the
	// embedded client's errors, which a cancelled poll of it does not.
	drainEvery = 100 * time.Millisecond
)

// A poller is a poll that is waiting.
type poller struct{ wake context.CancelFunc }

// wake ends every poll's wait. The caller holds c.mu.
func (c *Client) wake() {
	for w := range c.pollers {
		w.wake()
	}
}

// PollFetches is kgo's: it waits for records or errors, and with a nil context
// returns at once. A bounded client returns [ErrDone] after its last record.
func (c *Client) PollFetches(ctx context.Context) kgo.Fetches { return c.PollRecords(ctx, 0) }

// PollRecords is PollFetches with a limit on the records returned, if positive.
func (c *Client) PollRecords(ctx context.Context, limit int) kgo.Fetches {
	if limit <= 0 {
		limit = math.MaxInt
	}
	c.mu.Lock()
	if c.member != nil {
		c.member.pollStarts()
	}
	c.unlock()
	for {
		errs, final := c.await(ctx)
		if final {
			c.mu.Lock()
			c.holdsGate = true
			c.unlock()
			return errs
		}
		fetches, allow := c.collect(errs, limit)
		if allow {
			c.Client.AllowRebalance()
		}
		if len(fetches) > 0 || ctx == nil {
			return fetches
		}
	}
}

// await blocks in the embedded client's poll until there may be something to
// return. That call also takes the gate of BlockRebalanceOnPoll, and collects
// group errors. final is true if ctx has ended or the client is closed.
func (c *Client) await(ctx context.Context) (errs kgo.Fetches, final bool) {
	parent := ctx
	if ctx == nil {
		parent = context.Background()
	}
	wait, wake := context.WithCancel(parent)
	defer wake()
	w := &poller{wake}

	now := time.Now()
	c.mu.Lock()
	c.syncPauses(now)
	drain := now.Sub(c.drained) >= drainEvery
	if ctx == nil || c.pollable(now) {
		wake()
	} else {
		c.pollers[w], drain = true, false
	}
	if drain {
		c.drained = now
	}
	c.unlock()

	errs = c.Client.PollFetches(wait)
	c.mu.Lock()
	delete(c.pollers, w)
	c.unlock()
	switch woken := wait.Err() != nil && len(errs) == 1 && errs.Err0() == wait.Err(); { //nolint:errorlint // kgo returns it bare
	case !woken:
		return errs, errs.IsClientClosed()
	case parent.Err() != nil:
		return kgo.NewErrFetch(parent.Err()), true
	case c.Context().Err() != nil && ctx != nil:
		return kgo.NewErrFetch(kgo.ErrClientClosed), true
	case drain:
		return c.Client.PollFetches(nil), false //nolint:staticcheck // nil means do not wait
	}
	return nil, false
}

func (c *Client) pollable(now time.Time) bool {
	return len(c.notices) > 0 || slices.ContainsFunc(c.ready, func(p *partition) bool { return p.deliverable(now) }) || c.done()
}

// collect takes records from the queues, serving the partitions in turn. allow
// is true if the poll took the rebalance gate for nothing.
func (c *Client) collect(errs kgo.Fetches, limit int) (fetches kgo.Fetches, allow bool) {
	c.mu.Lock()
	defer c.unlock()
	if c.member != nil {
		c.member.dropDisowned()
	}
	var (
		fetch  kgo.Fetch
		served []*partition
		lent   []*loan
		now    = time.Now()
		room   = c.cfg.memory / pollShare
	)
	c.ready = slices.DeleteFunc(c.ready, func(p *partition) bool {
		if limit > 0 && room > 0 && p.deliverable(now) {
			taken := p.take(limit, &room, &lent)
			limit -= len(taken.Records)
			addPartition(&fetch, p, taken)
			served = append(served, p)
			return true
		}
		p.inReady = len(p.queue) > 0
		return !p.inReady
	})
	for _, p := range served {
		if p.inReady = len(p.queue) > 0; p.inReady {
			c.ready = append(c.ready, p)
		}
	}
	if len(served) > 0 {
		fetches = kgo.Fetches{fetch}
		if c.member != nil {
			c.member.polled(served)
		}
	}
	if len(c.hooks.unbuffered) > 0 {
		c.deferred = append(c.deferred, func() {
			fetches.EachPartition(func(p kgo.FetchTopicPartition) { c.hooks.fireUnbuffered(p.Records, true) })
		})
	}
	fetches, c.notices = append(append(fetches, errs...), c.notices...), nil
	if len(lent) > 0 {
		c.loans.lend(fetches, lent)
	}
	if len(fetches) == 0 && c.done() {
		fetches = kgo.NewErrFetch(ErrDone)
	}
	c.holdsGate = c.holdsGate || len(fetches) > 0
	return fetches, c.blockRebalance && !c.holdsGate
}

func addPartition(fetch *kgo.Fetch, p *partition, taken kgo.FetchPartition) {
	i := slices.IndexFunc(fetch.Topics, func(t kgo.FetchTopic) bool { return t.Topic == p.key.Topic })
	if i < 0 {
		i, fetch.Topics = len(fetch.Topics), append(fetch.Topics, kgo.FetchTopic{Topic: p.key.Topic})
	}
	if p.view != nil {
		fetch.Topics[i].TopicID = p.view.Partition.TopicID
	}
	fetch.Topics[i].Partitions = append(fetch.Topics[i].Partitions, taken)
}

// done reports whether a bounded client has delivered everything.
func (c *Client) done() bool {
	switch {
	case c.cfg.until == nil && !c.cfg.hasRanges:
		return false
	case c.member != nil:
		return c.member.done()
	}
	return c.discovery.complete() && c.allFinished()
}

func (c *Client) allFinished() bool {
	for _, p := range c.partitions {
		if !p.finished() {
			return false
		}
	}
	return true
}

// AllowRebalance is kgo's.
func (c *Client) AllowRebalance() {
	c.mu.Lock()
	c.holdsGate = false
	c.unlock()
	c.Client.AllowRebalance()
}

// Records polls for the caller, yielding each record, and each error with a nil
// record. It ends without an error at [ErrDone], and after yielding one if ctx
// ends or the client is closed. After other errors it goes on if the loop does.
//
// Leaving the loop early loses nothing: the partitions move back to the first
// records not yet yielded. With [ReuseBuffers], a record is valid for one
// iteration. With BlockRebalanceOnPoll, rebalances are allowed between polls.
func (c *Client) Records(ctx context.Context) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		for more := true; more; {
			fetches := c.PollFetches(ctx)
			more = !errors.Is(fetches.Err0(), ErrDone) && c.yieldAll(fetches, yield) &&
				!fetches.IsClientClosed() && (ctx.Err() == nil || !errors.Is(fetches.Err0(), ctx.Err()))
			c.Release(fetches)
			c.AllowRebalance()
		}
	}
}

func (c *Client) yieldAll(fetches kgo.Fetches, yield func(*kgo.Record, error) bool) bool {
	more := true
	back := make(offsets)
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		for _, r := range p.Records {
			if !more {
				back.set(p.Topic, p.Partition, kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset})
				return
			}
			more = yield(r, nil)
		}
		if p.Err != nil && more {
			more = yield(nil, p.Err)
		} else if p.Err != nil {
			c.mu.Lock()
			c.notice(p.Topic, p.Partition, p.Err)
			c.unlock()
		}
	})
	if len(back) > 0 {
		c.unpoll(back)
	}
	return more
}

// unpoll takes back records that a poll returned and the caller never saw.
func (c *Client) unpoll(back offsets) {
	if c.mode != commitMarks {
		c.SetOffsets(back)
		return
	}
	c.mu.Lock()
	defer c.unlock()
	for _, p := range c.partitions { // telling kgo would mark what the caller has not
		if to, ok := back.get(p.key); ok {
			p.seek(to)
			p.delivered = to
		}
	}
}

// BufferedFetchRecords returns how many records are waiting for a poll.
func (c *Client) BufferedFetchRecords() int64 {
	c.mu.Lock()
	defer c.unlock()
	return c.totals.bufferedRecords
}

// BufferedFetchBytes returns the bytes of their keys, values and headers.
func (c *Client) BufferedFetchBytes() int64 {
	c.mu.Lock()
	defer c.unlock()
	return c.totals.bufferedBytes
}
