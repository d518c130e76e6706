// Package gateway lets any Kafka client read a cluster's tiered data from the bucket.
//
// A Gateway stands between clients and brokers. It passes each request on, over a
// connection of that client's own, so that the broker sees the client's SASL login and
// applies its ACLs. When a Fetch asks for a tiered offset, the broker is asked only
// whether this user may read the partition, and the batches come from the bucket.
//
// [Gateway.Listen] opens ports for clients, which then need only another
// bootstrap.servers. [Gateway.Dial] serves a Go client in the same process, with no port.
// docs/gateway.md is the manual.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/franz"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/pipeline"
	"github.com/ktier/ktier/remotereader"
)

const (
	defaultMemory         = 256 << 20
	leastMemory           = 1 << 20
	defaultCheckPeriod    = 10 * time.Second
	defaultMaxConnections = 4096
	defaultMaxRequest     = 100 << 20 // Kafka's default for socket.request.max.bytes
)

// Config is what a Gateway works from. Only Brokers, or else NoBroker, is required.
type Config struct {
	// Brokers are franz-go's options for reaching the cluster: the seeds, TLS, and the
	// gateway's own SASL login. That login only locates segments and decides transactions,
	// for which it needs Read on the topics and on __remote_log_metadata. Clients'
	// connections use the same dialer, and their own logins.
	Brokers []kgo.Opt

	// NoBroker serves the bucket as a read-only cluster of one node, for when the real one
	// is lost. Nothing then checks permissions: whoever can connect can read.
	NoBroker bool

	// With NoBroker, TopicIDs chooses between topics that had the same name. Topics are
	// shown to a client that asks for all topics, beside those that have been asked for by name.
	TopicIDs map[string]remotereader.UUID
	Topics   []string

	// Memory is the budget in bytes for read-ahead and for replies on their way, over all
	// clients: 256 MiB by default, and at least 1 MiB.
	Memory int64

	// StorageRate caps the bytes of log that are read from storage each second. 0 is no cap.
	StorageRate int64

	// Fallback says how much the brokers may serve when storage fails. With [fallback.Off],
	// clients get an error that they retry.
	Fallback fallback.Policy

	// CheckPeriod is how often the leader of a partition that is being read is asked for its
	// epochs and for how much is tiered: every 10 seconds by default. A user's permission
	// and the log's start are checked on every fetch.
	CheckPeriod time.Duration

	// MaxConnections, 4,096 by default, and MaxRequestBytes, 100 MiB by default, are limits
	// past which a client's connection is closed at once.
	MaxConnections  int
	MaxRequestBytes int32

	// SignURL, if set, lets a client with Read on a topic ask for URLs of its segments'
	// objects, and so read them with no credentials for the bucket. It returns a URL that is
	// good for a GET of one key during life, as the SignURL methods of the s3, gcs and azure
	// stores do. A URL outlasts a revoked permission by up to five minutes, and gives a whole
	// segment: see docs/kip-1248.md.
	SignURL func(ctx context.Context, key string, life time.Duration) (string, error)

	// Logger is given fallbacks, failures and refused connections. It is [slog.Default] if nil.
	Logger *slog.Logger
}

// A Gateway serves Kafka clients. It is safe for concurrent use.
type Gateway struct {
	cfg    Config
	log    *logger
	reader remotereader.RemoteStorageReader

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup // of all but the sessions

	// draining ends when no more requests are to be taken.
	draining context.Context
	drain    context.CancelFunc
	sessions sync.WaitGroup

	brokers  *kgo.Client // with the gateway's own login; nil with NoBroker
	upstream franz.FetchSettings
	bucket   *bucketCluster // with NoBroker

	// sidecar is true if the brokers know nothing of the bucket, which then holds offsets that
	// they have deleted.
	sidecar bool

	tier       *tier.Tier
	partitions *partitions
	readAheads *readAheads
	replies    *replyBudget
	writers    writers
	fallback   fallbackLimit
	counters   counters

	mu          sync.Mutex // guards connections, and additions to sessions and wg
	connections int
	closing     sync.Once
}

// New returns a Gateway over a reader of the cluster's bucket. It makes no request, and
// the caller must close it.
func New(reader remotereader.RemoteStorageReader, cfg Config) (_ *Gateway, err error) {
	if err := cfg.complete(reader); err != nil {
		return nil, err
	}
	g := &Gateway{cfg: cfg, reader: reader, log: newLogger(cfg.Logger), replies: newReplyBudget(cfg.Memory / 4), writers: writers{writes: make(map[*peer]write)}}
	if !cfg.NoBroker {
		settings, err := franz.ReadSettings(cfg.Brokers)
		if err != nil {
			return nil, err
		}
		if settings.Group != "" || len(settings.Topics) > 0 || len(settings.Pinned) > 0 {
			return nil, errors.New("gateway.Config.Brokers is for reaching the cluster, and cannot name a group or topics to consume")
		}
		g.upstream = settings.Fetch
		_, g.sidecar = reader.(remotereader.Sidecar)
		if g.brokers, err = kgo.NewClient(cfg.Brokers...); err != nil {
			return nil, err
		}
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.draining, g.drain = context.WithCancel(g.ctx)
	g.tier, err = tier.New(g.ctx, tier.Config{
		Config:  pipeline.Config{Reader: reader, Memory: cfg.Memory - cfg.Memory/4, Rate: cfg.StorageRate, Reuse: true},
		Brokers: g.brokers, NoKIP1248: true, TopicIDs: cfg.TopicIDs, Fallback: cfg.Fallback, Observer: g.log,
	})
	if err != nil {
		g.stop() // only NoBroker fails here, so there is no client to close
		return nil, err
	}
	g.partitions, g.readAheads = newPartitions(g), newReadAheads(g)
	if cfg.NoBroker {
		g.bucket = newBucketCluster(g)
	}
	g.wg.Go(g.expire)
	return g, nil
}

// complete checks the settings and fills in the defaults.
func (cfg *Config) complete(reader remotereader.RemoteStorageReader) error {
	cfg.Memory, cfg.CheckPeriod = cmp.Or(cfg.Memory, defaultMemory), cmp.Or(cfg.CheckPeriod, defaultCheckPeriod)
	cfg.MaxConnections, cfg.MaxRequestBytes = cmp.Or(cfg.MaxConnections, defaultMaxConnections), cmp.Or(cfg.MaxRequestBytes, defaultMaxRequest)
	switch {
	case reader == nil:
		return errors.New("the RemoteStorageReader is nil")
	case cfg.NoBroker == (len(cfg.Brokers) > 0):
		return errors.New("gateway.Config needs either Brokers or NoBroker")
	case !cfg.NoBroker && len(cfg.TopicIDs)+len(cfg.Topics) > 0:
		return errors.New("gateway.Config.TopicIDs and Topics need NoBroker")
	case cfg.Memory < leastMemory:
		return fmt.Errorf("gateway.Config.Memory: %d bytes is below the least budget, 1 MiB", cfg.Memory)
	case cfg.StorageRate < 0 || cfg.CheckPeriod < 0 || cfg.MaxConnections < 0 || cfg.MaxRequestBytes < 0:
		return errors.New("gateway.Config has a negative rate, period or limit")
	}
	return cfg.checkSigning(reader)
}

// Dial returns a connection to the gateway that stands for one to the broker at addr. Give
// it to a Go client as its dialer, with the real brokers as seeds and the client's own TLS
// turned off. The gateway makes the TLS connection, with any certificate in Config.Brokers.
func (g *Gateway) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	far, err := g.connect(ctx, []string{addr}, addr)
	if err != nil {
		return nil, err
	}
	client, server := net.Pipe()
	if err := g.serve(server, func(context.Context) (broker, error) { return far, nil }, nil, far.close); err != nil {
		return nil, err
	}
	return client, nil
}

// connect returns the broker for one client: the first of addrs that can be dialled, or
// with NoBroker the bucket, which tells clients that it is at self.
func (g *Gateway) connect(ctx context.Context, addrs []string, self string) (_ broker, err error) {
	if g.bucket != nil {
		return g.bucket.at(self)
	}
	for _, addr := range addrs {
		var conn net.Conn
		if conn, err = g.upstream.Dial(ctx, "tcp", addr); err == nil {
			return newRealBroker(conn, g.replies), nil
		}
	}
	return nil, err
}

// Health returns nil if the gateway is taking requests, and a broker answers it.
func (g *Gateway) Health(ctx context.Context) error {
	if g.draining.Err() != nil {
		return errClosed
	}
	return g.tier.Ping(ctx)
}

var errClosed = errors.New("the gateway is shutting down")

// Shutdown stops taking connections and requests, waits until those in progress have been
// answered or ctx ends, and closes the gateway.
func (g *Gateway) Shutdown(ctx context.Context) error {
	g.stopTaking()
	drained := make(chan struct{})
	go func() {
		g.sessions.Wait()
		close(drained)
	}()
	defer g.Close()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Gateway) stopTaking() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drain()
}

// Close closes every port and connection at once, and waits for the gateway's goroutines.
func (g *Gateway) Close() {
	g.closing.Do(func() {
		g.stopTaking()
		g.stop()
		g.sessions.Wait()
		if g.brokers != nil {
			g.brokers.Close()
		}
		g.wg.Wait()
		g.readAheads.closeIf(func(*readAhead) bool { return true })
		g.partitions.closeIdle(time.Now().Add(time.Hour))
		g.tier.Close()
	})
}

// expire frees what clients have stopped using, since none says that it has finished.
func (g *Gateway) expire() {
	ticker := time.NewTicker(readAheadGrace / 2)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			g.writers.failStalled(now, g.replies.contended())
			g.readAheads.closeIdle(now)
			g.partitions.closeIdle(now)
		case <-g.ctx.Done():
			return
		}
	}
}
