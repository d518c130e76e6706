package gateway

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

const (
	// maxReplyBytes is above any reply that a broker sends.
	maxReplyBytes = 1 << 30

	// freeBytes is the size up to which a reply is not charged, so that the small ones that
	// keep groups and producers going never wait behind fetches.
	freeBytes = 16 << 10
)

// A replyBudget bounds the memory of replies that have yet to be written to their clients.
type replyBudget struct {
	size    int64
	room    *semaphore.Weighted
	inUse   atomic.Int64
	waiters atomic.Int64
	pools   [32]sync.Pool // of *[]byte, by the power of two that is their capacity
}

func newReplyBudget(size int64) *replyBudget {
	return &replyBudget{size: size, room: semaphore.NewWeighted(size)}
}

// contended reports whether some reply is waiting for memory.
func (b *replyBudget) contended() bool { return b.waiters.Load() > 0 }

// largestReply is how many bytes of batches one reply takes from each source. It is small once
// half the budget is taken, so that clients which read slowly leave room for the rest.
func (b *replyBudget) largestReply() int64 {
	if b.inUse.Load() >= b.size/2 {
		return min(b.size/256, 256<<10)
	}
	return min(b.size/8, 8<<20)
}

// A lease is the memory of one reply. It waits for room only while it holds none, so that
// leases cannot deadlock.
type lease struct {
	budget  *replyBudget
	charged int64
	buffers []*[]byte
}

func (b *replyBudget) newLease() *lease { return &lease{budget: b} }

// classOf returns the power of two that holds size bytes.
func classOf(size int64) int { return bits.Len64(uint64(size - 1)) }

// buffer returns size bytes, which are valid until release. One that is larger than the
// budget is granted when it is alone.
func (l *lease) buffer(ctx context.Context, size int64) ([]byte, error) {
	if l == nil || size <= freeBytes {
		return make([]byte, size), nil
	}
	b := l.budget
	cost := min(int64(1)<<classOf(size), b.size)
	if !b.room.TryAcquire(cost) {
		b.waiters.Add(1)
		err := b.room.Acquire(ctx, cost)
		if b.waiters.Add(-1); err != nil {
			return nil, err
		}
	}
	return l.take(size, cost), nil
}

// furtherBuffer is buffer for a lease that may hold memory already. If it does, and there is no
// room, it returns nil instead of waiting.
func (l *lease) furtherBuffer(ctx context.Context, size int64) ([]byte, error) {
	if l.charged == 0 || size <= freeBytes {
		return l.buffer(ctx, size)
	}
	if cost := int64(1) << classOf(size); l.budget.room.TryAcquire(cost) {
		return l.take(size, cost), nil
	}
	return nil, nil
}

func (l *lease) take(size, cost int64) []byte {
	l.charged += cost
	l.budget.inUse.Add(cost)
	if size > l.budget.size {
		return make([]byte, size)
	}
	buf, _ := l.budget.pools[classOf(size)].Get().(*[]byte)
	if buf == nil {
		buf = new(make([]byte, 1<<classOf(size)))
	}
	l.buffers = append(l.buffers, buf)
	return (*buf)[:size]
}

// release gives all the lease's memory back. The lease can then be used again.
func (l *lease) release() {
	for _, buf := range l.buffers {
		l.budget.pools[classOf(int64(len(*buf)))].Put(buf)
	}
	l.budget.inUse.Add(-l.charged)
	l.budget.room.Release(l.charged)
	l.charged, l.buffers = 0, nil
}

// abandon is release for buffers that are still in use, which are left to the collector.
func (l *lease) abandon() {
	l.buffers = nil
	l.release()
}
