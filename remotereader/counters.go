package remotereader

import (
	"context"
	"sync/atomic"
)

// Counters count traffic to object storage.
type Counters struct {
	Requests atomic.Int64 // every request, retries and races included
	Retries  atomic.Int64 // requests that repeat or resume a failed one
	Races    atomic.Int64 // requests started beside a slow one
	Bytes    atomic.Int64 // object bytes received
}

type countersKey struct{}

// WithCounters returns a context under which every [Bucket] counts its requests in c.
// The counts thus pass through a layout, which need know nothing of them.
func WithCounters(ctx context.Context, c *Counters) context.Context {
	return context.WithValue(ctx, countersKey{}, c)
}

// countersOf returns the counters of ctx, or ones that nobody reads.
func countersOf(ctx context.Context) *Counters {
	if c, ok := ctx.Value(countersKey{}).(*Counters); ok {
		return c
	}
	return new(Counters)
}
