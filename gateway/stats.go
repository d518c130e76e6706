package gateway

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/ktier/ktier/fallback"
	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
)

// Stats is a snapshot of a Gateway. Counts run from its start.
type Stats struct {
	// Connections is how many clients are connected now. Refused counts the connections
	// that were closed for a limit or a malformed request.
	Connections int
	Refused     int64

	// These count the bytes of batches sent to clients: from the bucket, from the brokers'
	// disks, and through the brokers because storage had failed.
	StorageBytes, BrokerBytes, FallbackBytes int64

	// Fallbacks counts the times that a reader was handed to the brokers, and
	// StorageErrors the failures of storage that no broker made up for.
	Fallbacks     map[fallback.Reason]int64
	StorageErrors int64

	// Requests counts those to the bucket, and Downloaded the bytes received from it.
	Requests, Downloaded int64

	// Memory is the bytes of the budget that are in use.
	Memory int64
}

type counters struct {
	refused, storage, broker, fallback, storageErrors atomic.Int64

	mu        sync.Mutex // guards fallbacks
	fallbacks map[fallback.Reason]int64
}

func (c *counters) countFallback(reason fallback.Reason) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fallbacks == nil {
		c.fallbacks = make(map[fallback.Reason]int64)
	}
	c.fallbacks[reason]++
}

// Stats returns a snapshot. It makes no request.
func (g *Gateway) Stats() Stats {
	c, t := &g.counters, g.tier.Stats()
	s := Stats{
		Refused: c.refused.Load(), StorageBytes: c.storage.Load(), BrokerBytes: c.broker.Load(), FallbackBytes: c.fallback.Load(),
		StorageErrors: c.storageErrors.Load(), Requests: t.Requests, Downloaded: t.Downloaded, Memory: t.Memory + g.replies.inUse.Load(),
	}
	g.mu.Lock()
	s.Connections = g.connections
	g.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.Fallbacks = maps.Clone(c.fallbacks)
	return s
}

// A logger limits how often each kind of warning is written, since clients can cause any
// number. It is also the tier's observer.
type logger struct {
	to     *slog.Logger
	limits sync.Map // a message gives its *rate.Limiter
}

func newLogger(to *slog.Logger) *logger {
	if to == nil {
		to = slog.Default()
	}
	return &logger{to: to}
}

func (l *logger) warn(msg string, attrs ...slog.Attr) {
	limit, _ := l.limits.LoadOrStore(msg, rate.NewLimiter(rate.Every(time.Second), 10))
	if limit.(*rate.Limiter).Allow() {
		l.to.LogAttrs(context.Background(), slog.LevelWarn, "ktier: "+msg, attrs...)
	}
}

func (l *logger) Warn(msg string, key leader.Key, detail string) {
	l.warn(msg, slog.String("partition", key.String()), slog.String("detail", detail))
}

func (l *logger) Log(level kgo.LogLevel, msg string, key leader.Key, detail string) {
	if level == kgo.LogLevelWarn { // errors reach the log when a fetch meets them
		l.Warn(msg, key, detail)
	}
}

func (l *logger) SearchFellBack(e *tier.StorageError) {
	l.Warn("a search by time falls back to the broker", leader.Key{Topic: e.Topic, Partition: e.Partition}, e.Error())
}
