package embedded

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire/segmeta"
	"github.com/ktier/ktier/remotereader"
)

var errClosed = errors.New("the embedded cluster is closed")

// A Cluster is a running cluster and its bucket. It is safe for concurrent use.
type Cluster struct {
	opts    Options
	kafka   *kfake.Cluster
	network *kfake.VirtualNetwork // nil on real sockets
	bucket  *bucket

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	// tiering admits one Tier at a time. It is not a mutex, because waiting on
	// one would stop a synctest bubble's clock.
	tiering chan struct{}

	// mu guards what follows, and every Topic and Partition. It is never held
	// across a call into kfake, whose hooks may call back.
	mu        sync.Mutex
	brokers   []*broker
	byName    map[string]*Topic
	byID      map[remotereader.UUID]*Topic
	byKfakeID map[remotereader.UUID]*Topic
	changed   chan struct{} // closed when a waiting fetch should look again
	ids       int
	faults    faults
	stats     Stats
}

// Start starts a cluster. The caller closes it.
func Start(opts Options) (*Cluster, error) {
	opts = opts.withDefaults()
	c := &Cluster{
		opts:      opts,
		tiering:   make(chan struct{}, 1),
		byName:    map[string]*Topic{},
		byID:      map[remotereader.UUID]*Topic{},
		byKfakeID: map[remotereader.UUID]*Topic{},
		faults:    faults{denied: map[string]*kfake.FaultHandle{}},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if opts.InMemory {
		c.network = new(kfake.VirtualNetwork)
	}
	if err := c.start(); err != nil {
		c.Close()
		return nil, fmt.Errorf("starting the embedded cluster: %w", err)
	}
	return c, nil
}

func (c *Cluster) start() (err error) {
	if c.bucket, err = newBucket(c.opts); err != nil {
		return err
	}
	if !c.opts.InMemory {
		if err := c.serveS3(); err != nil {
			return err
		}
	}
	opts := append([]kfake.Opt{kfake.NumBrokers(c.opts.Brokers)}, c.opts.Kafka...)
	if c.kafka, err = kfake.NewCluster(append(opts, kfake.ListenFn(c.listen))...); err != nil {
		return err
	}
	if c.opts.Metadata == MetadataPlain || c.opts.Metadata == MetadataKeyed {
		_, err = c.ScriptTopic(segmeta.Topic, TopicOptions{Partitions: c.opts.MetadataPartitions})
	}
	return err
}

// Close stops the brokers and the S3 server, and drops their connections.
func (c *Cluster) Close() {
	c.cancel()
	c.wg.Wait()
	if c.kafka != nil {
		c.kafka.Close()
	}
}

// Kafka returns the kfake cluster behind the brokers. Close closes it.
func (c *Cluster) Kafka() *kfake.Cluster { return c.kafka }

// Addrs returns the brokers' addresses, by broker ID.
func (c *Cluster) Addrs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	addrs := make([]string, len(c.brokers))
	for i, b := range c.brokers {
		addrs[i] = b.Addr().String()
	}
	return addrs
}

// ClientOpts returns what a client needs to reach the cluster: seed brokers,
// and the dialer and SASL mechanism if Options call for them.
func (c *Cluster) ClientOpts() []kgo.Opt {
	opts := []kgo.Opt{kgo.SeedBrokers(c.Addrs()...)}
	if c.opts.InMemory || c.opts.ClientTLS != nil {
		opts = append(opts, kgo.Dialer(c.Dial))
	}
	if c.opts.SASL != nil {
		opts = append(opts, kgo.SASL(c.opts.SASL))
	}
	return opts[:len(opts):len(opts)]
}

// Dial connects to a broker, with Options.ClientTLS if that is set.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dial := new(net.Dialer).DialContext
	if c.network != nil {
		dial = c.network.DialContext
	}
	conn, err := dial(ctx, network, addr)
	if err != nil || c.opts.ClientTLS == nil {
		return conn, err
	}
	config := c.opts.ClientTLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr)
	}
	return tls.Client(conn, config), nil
}

// newID returns the same sequence in every cluster, so that a seeded run
// repeats. The caller holds mu.
func (c *Cluster) newID() remotereader.UUID {
	c.ids++
	sum := sha256.Sum256(fmt.Append(nil, c.ids))
	return remotereader.UUID(sum[:16])
}

// nextChange returns a channel that the next wake closes.
func (c *Cluster) nextChange() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// wake makes waiting fetches look again. The caller holds mu.
func (c *Cluster) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
