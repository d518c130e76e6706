package pipeline

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// A quota hands out bytes first come, first served. Unlike a semaphore, it
// grants any size when nothing else is out, and can be overdrawn.
type quota struct {
	mu      sync.Mutex // guards the fields below
	size    int64
	used    int64
	waiters []*waiter
}

type waiter struct {
	n       int64
	granted chan struct{}
}

func newQuota(size int64) *quota { return &quota{size: size} }

func (q *quota) fits(n int64) bool { return q.used == 0 || q.used+n <= q.size }

// try takes n bytes if that keeps nobody waiting.
func (q *quota) try(n int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiters) > 0 || !q.fits(n) {
		return false
	}
	q.used += n
	return true
}

func (q *quota) acquire(ctx context.Context, n int64) error {
	if q.try(n) {
		return nil
	}
	w := &waiter{n: n, granted: make(chan struct{})}
	q.change(func() { q.waiters = append(q.waiters, w) })
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	q.change(func() {
		if i := slices.Index(q.waiters, w); i >= 0 {
			q.waiters = slices.Delete(q.waiters, i, i+1)
		} else {
			q.used -= n
		}
	})
	return ctx.Err()
}

// add takes n bytes without waiting, or gives back -n.
func (q *quota) add(n int64) { q.change(func() { q.used += n }) }

func (q *quota) resize(size int64) { q.change(func() { q.size = size }) }

// change applies fn under the lock, then serves the waiters that now fit.
func (q *quota) change(fn func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	fn()
	for len(q.waiters) > 0 && q.fits(q.waiters[0].n) {
		q.used += q.waiters[0].n
		close(q.waiters[0].granted)
		q.waiters = q.waiters[1:]
	}
}

func (q *quota) inUse() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used
}

func (q *quota) contended() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiters) > 0
}

// A lane is a download quota that readers take turns at. A reader keeps room
// for one piece for its whole turn, so its head can always proceed; room for
// more it gets only while nobody is waiting for a turn.
type lane struct {
	*quota
	turns atomic.Int64
}

// share divides total among the readers that have a turn.
func (l *lane) share(total int64) int64 { return total / max(l.turns.Load(), 1) }
