package remotereader

import (
	"context"
	"fmt"
	"math"
)

// A Bucket reads from a [Store] and handles its transient failures: it retries,
// resumes a cut body where it stopped, cancels a stalled request, races a slow
// one, and makes fewer requests at once when the store throttles.
//
// Each error names the object and matches one of this package's kinds, except
// that a caller whose context has ended gets that context's error. A Bucket is
// safe for concurrent use and holds nothing that needs closing. It learns the
// store's usual speed and whether it lists in order, so use one Bucket for each
// Store.
type Bucket struct {
	store   Store
	policy  RetryPolicy
	limiter limiter
	pace    pace
	order   listOrder
}

// NewBucket returns a Bucket that reads from store.
func NewBucket(store Store, policy RetryPolicy) *Bucket {
	return &Bucket{store: store, policy: policy.withDefaults()}
}

// ReadAt fills p with the object's bytes from position pos. An object that ends
// before p is full is ErrCorrupt. Nothing touches p after it returns.
func (b *Bucket) ReadAt(ctx context.Context, key string, p []byte, pos int64) error {
	size := int64(len(p))
	if size == 0 {
		return nil
	}
	if pos < 0 || pos > math.MaxInt64-size {
		return fmt.Errorf("read %s: %d bytes at position %d are out of range: %w", key, size, pos, ErrCorrupt)
	}
	t := &transfer{bucket: b, key: key, pos: pos, size: size, buf: p}
	err := b.retry(ctx, t.attempt)
	if got := t.done.Load(); err == nil && got < size {
		err = fmt.Errorf("object ends after %d of these %d bytes: %w", got, size, ErrCorrupt)
	}
	if err != nil {
		return failure(ctx, fmt.Sprintf("read %s, bytes %d-%d", key, pos, pos+size-1), err)
	}
	return nil
}

// ReadAll returns a whole object, in one request if nothing fails. An object of
// more than limit bytes is ErrUnsupported. Memory grows with the bytes
// received, not with limit.
func (b *Bucket) ReadAll(ctx context.Context, key string, limit int64) ([]byte, error) {
	limit = min(max(limit, 0), math.MaxInt64-1)
	t := &transfer{bucket: b, key: key, size: limit + 1}
	err := b.retry(ctx, t.attempt)
	got := t.done.Load()
	if err == nil && got > limit {
		err = fmt.Errorf("object is larger than the limit of %d bytes: %w", limit, ErrUnsupported)
	}
	if err != nil {
		return nil, failure(ctx, "read "+key, err)
	}
	return t.buf[:got], nil
}

// failure turns the last error of an operation into the one its caller sees.
func failure(ctx context.Context, operation string, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s: %w", operation, err)
}
