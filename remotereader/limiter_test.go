package remotereader_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
)

// A narrowStore throttles the requests that pass its capacity.
type narrowStore struct {
	remotereader.Store
	capacity, active, throttled atomic.Int64
}

func (s *narrowStore) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	if s.active.Add(1) > s.capacity.Load() {
		s.active.Add(-1)
		s.throttled.Add(1)
		time.Sleep(time.Millisecond)
		return nil, remotereader.ErrThrottled
	}
	defer s.active.Add(-1)
	time.Sleep(firstByte)
	return s.Store.ReadRange(ctx, key, pos, n)
}

func TestThrottlingLowersConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, remotereader.RetryPolicy{}, script())
		store := &narrowStore{Store: r.memory}
		r.Bucket = remotereader.NewBucket(store, remotereader.RetryPolicy{})

		const reads = 32 * 40
		store.capacity.Store(8)
		start := time.Now()
		r.readMany(32, 40, 100)
		ideal := reads / 8 * firstByte
		if took := time.Since(start); store.throttled.Load() > reads/10 || took > 2*ideal {
			t.Errorf("%d of %d reads were throttled, in %v where %v is ideal", store.throttled.Load(), reads, took, ideal)
		}

		store.capacity.Store(100)
		r.readMany(32, 20, 100)
		if times := r.readMany(32, 1, 100); times[31] != firstByte {
			t.Errorf("after recovery, reads still queue for %v", times[31]-firstByte)
		}
	})
}

// readAtOnce returns the times of the first and last of 32 reads to end with want.
func (r *rig) readAtOnce(want error) (first, last time.Duration) {
	times := make(chan time.Duration, 32)
	var wg sync.WaitGroup
	for range cap(times) {
		wg.Go(func() {
			took, err := r.read(0, 100)
			if !errors.Is(err, want) {
				r.t.Errorf("got %v, want %v", err, want)
			}
			times <- took
		})
	}
	wg.Wait()
	close(times)
	first = <-times
	for last = range times {
		first = min(first, last)
	}
	return first, last
}

func TestLimiter(t *testing.T) {
	throttled := memstore.Fault{Delay: time.Millisecond, Err: remotereader.ErrThrottled}

	// narrowed returns a rig whose limit is two, and whose store then turns faulty.
	narrowed := func(t *testing.T, then memstore.Fault) *rig {
		r := newRig(t, remotereader.RetryPolicy{}, func(request int64) memstore.Fault {
			return []memstore.Fault{throttled, usual, then}[min(request, 2)]
		})
		r.readMany(1, 1, 100)
		return r
	}

	bubble(t, "persistent throttling fails every read", func(t *testing.T) {
		first, last := newRig(t, remotereader.RetryPolicy{}, always(throttled)).readAtOnce(remotereader.ErrThrottled)
		if first < 3*time.Second || last > 5*time.Second {
			t.Errorf("reads failed after %v to %v", first, last)
		}
	})
	bubble(t, "two seconds of throttling fail none", func(t *testing.T) {
		start := time.Now()
		newRig(t, remotereader.RetryPolicy{}, func(int64) memstore.Fault {
			if time.Since(start) < 2*time.Second {
				return throttled
			}
			return usual
		}).readAtOnce(nil)
	})
	bubble(t, "a queue does not hide a dead store", func(t *testing.T) {
		if _, last := narrowed(t, memstore.Fault{Stall: true}).readAtOnce(remotereader.ErrUnavailable); last > 13*time.Second {
			t.Errorf("the last read failed after %v", last)
		}
	})
	bubble(t, "cancelled waiters keep no slot", func(t *testing.T) {
		r := narrowed(t, memstore.Fault{Delay: time.Second})
		ctx, cancel := context.WithTimeout(r.ctx, 500*time.Millisecond)
		defer cancel()
		r.ctx = ctx
		r.readAtOnce(context.DeadlineExceeded)
		r.ctx = t.Context()
		if times := r.readMany(2, 1, 100); times[1] != time.Second {
			t.Errorf("two reads took %v", times)
		}
	})
	bubble(t, "one throttled key fails in the end", func(t *testing.T) {
		r := newRig(t, remotereader.RetryPolicy{}, script())
		r.Bucket = remotereader.NewBucket(memstore.Faulty(r.memory, func(key string, _, _ int64) memstore.Fault {
			if key == "hot" {
				return throttled
			}
			return usual
		}), remotereader.RetryPolicy{})
		var wg sync.WaitGroup
		wg.Go(func() { r.readMany(1, 1200, 1) })
		start := time.Now()
		if _, err := r.ReadAll(r.ctx, "hot", 1); !errors.Is(err, remotereader.ErrThrottled) || time.Since(start) > 32*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		wg.Wait()
	})
}
