package remotereader

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ktier/ktier/internal/await"
)

const (
	// A page may take this many stall timeouts. It shows no progress until it is
	// whole, and a versioned bucket may have to pass over millions of deleted
	// keys to fill it.
	pagePatience = 40

	// probeName, after a listing's prefix, is the key that is read to see whether
	// the store answers at all. It need not exist.
	probeName = "ktier-liveness-probe"
)

// listPage gets one page. It waits long for a store that is slow to list, but
// not for one that has stopped answering.
func (b *Bucket) listPage(ctx context.Context, query ListQuery) (ListPage, error) {
	lister, ok := b.store.(ObjectLister)
	if !ok {
		return ListPage{}, fmt.Errorf("this store cannot list keys: %w", ErrUnsupported)
	}
	var probe sync.WaitGroup
	defer probe.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	probe.Go(func() { cancel(b.awaitOutage(ctx, query.Prefix+probeName)) })

	var page ListPage
	err := b.retry(ctx, func(ctx context.Context) (_ bool, err error) {
		page, err = b.requestPage(ctx, lister, query)
		return false, err
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return page, err
}

// awaitOutage reads key at growing intervals until ctx ends, or the store fails
// to answer. A refusal is an answer.
func (b *Bucket) awaitOutage(ctx context.Context, key string) error {
	// The first wait gives the second request of requestPage time to be answered.
	for wait := b.policy.StallTimeout * 5 / 4; await.Sleep(ctx, wait); wait *= 2 {
		// A Bucket of its own does not queue behind the page while the store throttles.
		if _, err := NewBucket(b.store, b.policy).ReadAll(ctx, key, 0); errors.Is(err, ErrUnavailable) {
			return fmt.Errorf("no page came, and a read failed too: %w", err)
		}
	}
	return ctx.Err()
}

// requestPage makes one attempt. After a stall timeout it sends a second request
// in case the first was lost, and keeps the first in case it is only slow.
func (b *Bucket) requestPage(ctx context.Context, lister ObjectLister, query ListQuery) (ListPage, error) {
	limit := pagePatience * b.policy.StallTimeout
	ctx, cancel := context.WithTimeout(ctx, limit)
	var (
		rival     sync.WaitGroup
		rivalPage *ListPage
	)
	rival.Go(func() {
		if b.policy.DisableRacing || !await.Sleep(ctx, b.policy.StallTimeout) {
			return
		}
		stats := countersOf(ctx)
		stats.Requests.Add(1)
		stats.Races.Add(1)
		if page, err := lister.List(ctx, query); err == nil {
			rivalPage = &page
			cancel()
		}
	})
	page, err := lister.List(ctx, query)
	timedOut := errors.Is(ctx.Err(), context.DeadlineExceeded)
	cancel()
	rival.Wait()

	switch {
	case err == nil:
	case rivalPage != nil:
		return *rivalPage, nil
	case timedOut:
		err = noProgress(limit)
	}
	return page, err
}
