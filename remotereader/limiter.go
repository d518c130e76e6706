package remotereader

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// A limiter bounds a bucket's concurrent requests once the store has throttled.
// Like TCP's window, the limit halves at most once in a round of requests, and
// grows by one for each round that succeeds.
type limiter struct {
	mu             sync.Mutex // guards every field
	limit          float64    // 0 until the store first throttles
	active         int
	round          int             // how often the limit has been lowered
	waiters        []chan struct{} // oldest first; closing one hands it a slot
	throttledSince time.Time       // first throttle at a limit of one since the last success
}

// acquire waits for a slot, and returns the round to pass to release.
func (l *limiter) acquire(ctx context.Context) (round int, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasRoom() {
		l.active++
		return l.round, nil
	}

	admitted := make(chan struct{})
	l.waiters = append(l.waiters, admitted)
	l.mu.Unlock()
	select {
	case <-admitted:
	case <-ctx.Done():
	}
	l.mu.Lock()

	if ctx.Err() == nil {
		return l.round, nil
	}
	if i := slices.Index(l.waiters, admitted); i >= 0 {
		l.waiters = slices.Delete(l.waiters, i, i+1)
	} else {
		l.active--
		l.admit(false)
	}
	return 0, ctx.Err()
}

// release frees the slot of a request that ended with err. It returns how long
// the store has done nothing but throttle at the lowest limit.
func (l *limiter) release(round int, err error) (throttledFor time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.throttledSince = time.Time{}
		if l.limit > 0 {
			l.limit += 1 / l.limit
		}
	case errors.Is(err, ErrThrottled):
		if l.limit == 1 && l.throttledSince.IsZero() {
			l.throttledSince = time.Now()
		}
		if round == l.round {
			l.halve()
		}
		if !l.throttledSince.IsZero() {
			throttledFor = time.Since(l.throttledSince)
		}
	}
	l.active--
	// If the store has stopped answering, waiters would otherwise each take a
	// stall timeout, in turn, to find out.
	l.admit(isStall(err))
	return throttledFor
}

func (l *limiter) halve() {
	inUse := float64(l.active)
	if l.limit > 0 {
		inUse = min(inUse, l.limit)
	}
	l.limit = max(1, inUse/2)
	l.round++
}

func (l *limiter) admit(everyone bool) {
	for len(l.waiters) > 0 && (everyone || l.hasRoom()) {
		close(l.waiters[0])
		l.waiters = l.waiters[1:]
		l.active++
	}
}

func (l *limiter) hasRoom() bool { return l.limit == 0 || l.active < int(l.limit) }

// full says whether one more request would pass the limit.
func (l *limiter) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.hasRoom()
}
