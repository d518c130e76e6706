// Package iostats carries a consumer's request counters through a layout, which
// knows nothing of them, to the bucket that makes the requests.
package iostats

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

type contextKey struct{}

// With returns a context whose requests are counted in c.
func With(ctx context.Context, c *Counters) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// From returns the counters of ctx, or ones that nobody reads.
func From(ctx context.Context) *Counters {
	if c, ok := ctx.Value(contextKey{}).(*Counters); ok {
		return c
	}
	return new(Counters)
}
