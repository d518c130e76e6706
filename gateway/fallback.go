package gateway

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
)

// unusedFallback is how long a stretch stays with the brokers when no client is reading it.
const unusedFallback = time.Minute

// A fallbackSpan is offsets that the brokers serve until a probe finds storage working.
type fallbackSpan struct {
	from, until int64
	latest      atomic.Int64 // the offset that was last asked for, which is the one to probe
	unused      *time.Timer
}

func (s *fallbackSpan) holds(offset int64) bool { return offset >= s.from && offset < s.until }

func (s *fallbackSpan) use(offset int64) {
	s.latest.Store(offset)
	s.unused.Reset(unusedFallback)
}

// fallBack sends the offsets of a hand-off to the brokers. The caller holds p.mu.
func (p *partition) fallBack(h *tier.Handoff, offset int64) {
	g := p.g
	if slices.ContainsFunc(p.fallbacks, func(s *fallbackSpan) bool { return s.holds(offset) }) {
		return
	}
	g.counters.countFallback(h.Failure.Reason)
	g.log.Warn("falling back to the broker", leader.Key{Topic: h.Failure.Topic, Partition: h.Failure.Partition}, h.Failure.Error())

	ctx, end := context.WithCancel(g.tier.Counted(g.ctx))
	span := &fallbackSpan{from: offset, until: h.Until, unused: time.AfterFunc(unusedFallback, end)}
	span.latest.Store(offset)
	p.fallbacks = append(p.fallbacks, span)
	p.spawn(func() {
		defer end()
		h.AwaitStorage(ctx, func() kgo.EpochOffset { return kgo.EpochOffset{Epoch: -1, Offset: span.latest.Load()} }, func(error) {})
		p.mu.Lock()
		defer p.mu.Unlock()
		span.unused.Stop()
		p.fallbacks = slices.DeleteFunc(p.fallbacks, func(s *fallbackSpan) bool { return s == span })
	})
}

// A fallbackLimit holds all clients' fallback to the policy's rate. The size of a reply is
// known only afterwards, so it is paid for then, and fallback pauses while there is a debt.
type fallbackLimit struct {
	mu      sync.Mutex // guards limiter
	limiter *rate.Limiter
}

// at returns the limiter for a rate, which can change once, or nil for no limit.
func (l *fallbackLimit) at(bytesPerSecond int64) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if bytesPerSecond == 0 {
		return nil
	}
	if l.limiter == nil {
		l.limiter = rate.NewLimiter(rate.Limit(bytesPerSecond), int(min(max(bytesPerSecond/4, 1), math.MaxInt32)))
	}
	return l.limiter
}

// fallbackAllowance returns how many bytes a fetch may ask for. If none, it returns how long the
// debt lasts.
func (g *Gateway) fallbackAllowance() (bytes int32, wait time.Duration) {
	limiter := g.fallback.at(g.tier.FallbackRate())
	if limiter == nil {
		return math.MaxInt32, 0
	}
	if debt := -limiter.Tokens(); debt > 0 {
		return 0, time.Duration(debt/float64(limiter.Limit())*float64(time.Second)) + time.Millisecond
	}
	return int32(limiter.Burst()), 0
}

func (g *Gateway) payForFallback(bytes int) {
	g.counters.fallback.Add(int64(bytes))
	limiter := g.fallback.at(g.tier.FallbackRate())
	for ; limiter != nil && bytes > 0; bytes -= limiter.Burst() {
		limiter.ReserveN(time.Now(), min(bytes, limiter.Burst()))
	}
}
