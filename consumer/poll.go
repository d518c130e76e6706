package consumer

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/leader"
)

const (
	// pollShare is the fraction of the budget after which a poll takes no more.
	// What the caller holds is outside the budget.
	pollShare = 32

	// drainEvery is how often a poll that has records also collects the
	// embedded client's errors, which a cancelled poll of it does not.
	drainEvery = 100 * time.Millisecond
)

// A poller is one call of a poll.
type poller struct {
	limit int
	wake  context.CancelFunc // ends its wait
	gate  int                // gate.openings as it began to wait

	// turns, if stepwise, gets the partitions served. Their records count as
	// delivered only as Records yields them.
	stepwise bool
	turns    map[leader.Key]*turn
}

// A gate follows that of BlockRebalanceOnPoll. Each poll of the embedded client
// that we wake shuts it, and kgo can only open it for all holders at once.
type gate struct {
	shut     bool
	held     bool // the user has polled and not yet allowed a rebalance
	openings int
}

// openIdleGate allows rebalances if only we have shut the gate. The caller holds c.mu.
func (c *Client) openIdleGate() {
	if c.blockRebalance && c.gate.shut && !c.gate.held {
		c.gate = gate{openings: c.gate.openings + 1}
		c.Client.AllowRebalance()
	}
}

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
	return c.poll(ctx, &poller{limit: limit})
}

func (c *Client) poll(ctx context.Context, w *poller) kgo.Fetches {
	c.mu.Lock()
	if c.member != nil {
		c.member.pollStarts()
	}
	c.unlock()
	for {
		errs, final := c.await(ctx, w)
		c.mu.Lock()
		c.gate.shut = true
		if final {
			c.gate.held = true
			c.unlock()
			return errs
		}
		if c.blockRebalance && w.gate != c.gate.openings {
			// A rebalance may have started since the wait ended.
			c.notices = append(c.notices, errs...)
			c.unlock()
			continue
		}
		fetches := c.collect(errs, w)
		c.gate.held = c.gate.held || len(fetches) > 0
		c.openIdleGate()
		c.unlock()
		if len(fetches) > 0 || ctx == nil {
			return fetches
		}
	}
}

// await blocks in the embedded client's poll until there may be something to
// return. That call also takes the gate of BlockRebalanceOnPoll, and collects
// group errors. final is true if ctx has ended or the client is closed.
func (c *Client) await(ctx context.Context, w *poller) (errs kgo.Fetches, final bool) {
	parent := ctx
	if ctx == nil {
		parent = context.Background()
	}
	wait, wake := context.WithCancel(parent)
	defer wake()

	now := time.Now()
	c.mu.Lock()
	c.syncPauses(now)
	drain := now.Sub(c.drained) >= drainEvery
	if ctx == nil || c.pollable(now) {
		wake()
	} else {
		c.pollers[w], drain = true, false
		c.openIdleGate()
	}
	w.wake, w.gate = wake, c.gate.openings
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
	return len(c.notices) > 0 || slices.ContainsFunc(c.ready, func(p *partition) bool { return p.servable(now) }) || c.done()
}

func (p *partition) servable(now time.Time) bool {
	return p.deliverable(now) && !p.yielding && now.Sub(p.lastRefused) >= seedRetry
}

// collect takes records from the queues, serving the partitions in turn. The
// caller holds c.mu.
func (c *Client) collect(errs kgo.Fetches, w *poller) (fetches kgo.Fetches) {
	m, limit := c.member, w.limit
	if m != nil {
		m.dropDisowned()
		m.followSeeks()
	}
	var (
		fetch  kgo.Fetch
		served []*partition
		lent   []*loan
		now    = time.Now()
		room   = c.cfg.memory / pollShare
	)
	c.ready = slices.DeleteFunc(c.ready, func(p *partition) bool {
		if limit > 0 && room > 0 && p.servable(now) && (m == nil || m.admit(p)) {
			before := p.delivered
			taken := p.take(limit, &room, &lent)
			switch {
			case len(taken.Records) == 0:
			case w.stepwise:
				w.turns[p.key] = beginTurn(p, taken.Records[0], before)
			case m != nil:
				m.advanced(p)
			}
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
		if m != nil {
			m.pollEnds()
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
	return fetches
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
	case c.closed, c.cfg.until == nil && !c.cfg.hasRanges:
		return false
	case c.member != nil:
		return c.member.done()
	}
	return c.discovery.complete() && c.allFinished()
}

func (c *Client) allFinished() bool {
	for _, p := range c.partitions {
		if !p.finished() || p.yielding {
			return false
		}
	}
	return true
}

// AllowRebalance is kgo's.
func (c *Client) AllowRebalance() {
	c.mu.Lock()
	defer c.unlock()
	c.gate.shut, c.gate.held = true, false
	c.openIdleGate()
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
