package consumer

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/iostats"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/internal/tier/pipeline"
	"github.com/ktier/ktier/remotereader"
)

// A Client is a kgo.Client whose polls read tiered data from object storage.
// It is safe for concurrent use.
//
// The embedded client joins the group, commits, produces and makes requests,
// but never fetches. Pass it where a *kgo.Client is needed, as for kadm; poll,
// seek and close only through the Client.
type Client struct {
	*kgo.Client

	cfg config
	settings

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
	born time.Time

	cluster *leader.Cluster // nil with NoBroker
	finder  *locate.Finder
	engine  *pipeline.Engine
	io      iostats.Counters

	member    *member    // nil without a group
	discovery *discovery // nil with one

	// Partitions on the broker's disk have one pump, and those that have fallen
	// back another, so that a rate limit or a slow remote read holds up only them.
	tailPump, fallbackPump *pump
	prober                 *prober
	storageServed          atomic.Bool // storage has given some partition a batch

	// mu guards the fields below, and those marked so in the types above. The
	// embedded client may be called under it; the user's code may not.
	mu         sync.Mutex
	deferred   []func() // run by unlock
	closed     bool
	partitions map[leader.Key]*partition
	ready      []*partition // those with a queue, in the order that polls serve them
	notices    []kgo.Fetch  // errors that belong to no partition's queue
	onStorage  int          // how many feeds are reading storage
	pollers    map[*poller]bool
	gate       gate
	drained    time.Time // when the embedded client's errors were last collected
	paused     pauses
	ends       map[leader.Key]int64 // what Until resolved to
	loans      loans
	totals     totals
}

// NewClient is kgo.NewClient with a reader of the cluster's bucket. It takes
// franz-go's options and this package's, in any order.
func NewClient(reader remotereader.RemoteStorageReader, opts ...kgo.Opt) (*Client, error) {
	c, err := configure(reader, opts)
	if err != nil {
		return nil, err
	}
	if err := c.connect(opts, kgo.NewClient); err != nil {
		return nil, err
	}
	c.begin()
	return c, nil
}

// configure builds all of a client that needs no kgo.Client.
func configure(reader remotereader.RemoteStorageReader, opts []kgo.Opt) (c *Client, err error) {
	if reader == nil {
		return nil, errors.New("the RemoteStorageReader is nil")
	}
	c = &Client{
		born:       time.Now(),
		partitions: make(map[leader.Key]*partition),
		pollers:    make(map[*poller]bool),
		ends:       make(map[leader.Key]int64),
		prober:     newProber(),
	}
	if c.cfg, err = readConfig(opts); err != nil {
		return nil, err
	}
	if c.settings, err = readSettingsAt(c.cfg.isolation, opts); err != nil {
		return nil, err
	}
	switch {
	case c.cfg.noBroker && (c.group != "" || c.regex):
		return nil, errors.New("consumer.NoBroker cannot be used with kgo.ConsumerGroup or kgo.ConsumeRegex")
	case c.cfg.hasRanges && (c.group != "" || len(c.topics) > 0 || len(c.pinned) > 0):
		return nil, errors.New("consumer.ConsumeRanges cannot be used with kgo.ConsumerGroup, kgo.ConsumeTopics or kgo.ConsumePartitions")
	case c.group != "":
		c.member = newMember(c)
	default:
		if c.discovery, err = newDiscovery(c); err != nil {
			return nil, err
		}
	}
	for _, r := range c.cfg.ranges {
		if r.TopicID != (remotereader.UUID{}) {
			c.cfg.topicIDs[r.Topic] = r.TopicID
		}
	}
	c.engine = pipeline.New(pipeline.Config{
		Reader: reader, Memory: c.cfg.memory, Rate: c.cfg.storageRate,
		Committed: c.committed, KeepControl: c.keepControl, Decompressor: c.decompressor,
		Reuse: c.cfg.reuse, Poison: c.cfg.poison, BatchMetrics: len(c.hooks.batchRead) > 0,
		AbortUndecided: c.cfg.abortOpen, SkipBrokerCRC: c.skipCRC,
	})
	c.tailPump, c.fallbackPump = newPump(c, FromBroker), newPump(c, FromFallback)
	return c, nil
}

// connect builds the embedded client, with what keeps it from fetching.
func (c *Client) connect(opts []kgo.Opt, build func(...kgo.Opt) (*kgo.Client, error)) (err error) {
	if c.member != nil {
		opts = slices.Concat(opts, c.member.options())
		defer close(c.member.constructed)
	} else {
		opts = slices.Concat(opts, []kgo.Opt{kgo.ConsumeTopics(), kgo.ConsumePartitions(nil)})
	}
	if c.cfg.noBroker {
		opts = append(opts, kgo.DialTLSConfig(nil), kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("consumer.NoBroker is set")
		}))
	}
	if c.Client, err = build(opts...); err != nil {
		return err
	}
	c.ctx, c.stop = context.WithCancel(iostats.With(c.Context(), &c.io))
	if !c.cfg.noBroker {
		c.cluster = leader.New(c.Client)
	}
	c.finder, err = locate.New(locate.Config{
		Cluster: c.cluster, Reader: c.engine.Reader, User: c.cfg.locator, Committed: c.committed, TopicIDs: c.cfg.topicIDs,
	})
	if err != nil {
		c.Close()
	}
	return err
}

// begin starts consuming.
func (c *Client) begin() {
	c.wg.Go(c.runPeriodicChecks)
	if c.member != nil {
		c.member.begin()
	} else {
		c.discovery.begin()
	}
}

// unlock releases c.mu, then runs the user code that was put off while it was held.
func (c *Client) unlock() {
	deferred := c.deferred
	c.deferred = nil
	c.mu.Unlock()
	for _, fn := range deferred {
		fn()
	}
}

// Close leaves the group, stops every download and waits for all the client's
// goroutines. As with kgo, it blocks if BlockRebalanceOnPoll is holding a
// rebalance: use CloseAllowingRebalance then.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.unlock()
	c.stop()
	c.Client.Close()

	c.mu.Lock()
	for _, p := range c.partitions {
		c.drop(p)
	}
	c.unlock()
	c.wg.Wait()
	if c.cluster != nil {
		c.cluster.Close()
	}
}

// CloseAllowingRebalance calls AllowRebalance, then Close.
func (c *Client) CloseAllowingRebalance() {
	c.AllowRebalance()
	c.Close()
}

// UpdateSeedBrokers is kgo's, for every connection of the client.
func (c *Client) UpdateSeedBrokers(addrs ...string) error {
	if err := c.Client.UpdateSeedBrokers(addrs...); err != nil {
		return err
	}
	c.reconfigure(func(f *fetchSettings) { f.seeds = slices.Clone(addrs) })
	return nil
}

// UpdateFetchMaxBytes is kgo's. It affects only reads from the broker.
func (c *Client) UpdateFetchMaxBytes(maxBytes, maxPartBytes int32) {
	c.Client.UpdateFetchMaxBytes(maxBytes, maxPartBytes)
	c.reconfigure(func(f *fetchSettings) { f.maxBytes, f.maxPartBytes = maxBytes, maxPartBytes })
}

func (c *Client) reconfigure(change func(*fetchSettings)) {
	c.mu.Lock()
	defer c.unlock()
	change(&c.fetch)
	c.tailPump.changed()
	c.fallbackPump.changed()
}
