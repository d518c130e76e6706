package remotereader_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
)

func listKeys(ctx context.Context, bucket *remotereader.Bucket) (keys []string, _ error) {
	for page, err := range bucket.List(ctx, remotereader.ListQuery{Prefix: "k"}) {
		if err != nil {
			return keys, err
		}
		for _, object := range page.Objects {
			keys = append(keys, object.Key)
		}
	}
	return keys, nil
}

type loopingLister struct{ remotereader.Store }

func (loopingLister) List(context.Context, remotereader.ListQuery) (remotereader.ListPage, error) {
	return remotereader.ListPage{Next: "again"}, nil
}

// slowToList returns a bucket that answers reads at once.
func slowToList(keys []string, delay time.Duration) *remotereader.Bucket {
	store := memstore.New()
	for _, key := range keys {
		store.Put(key, nil)
	}
	return remotereader.NewBucket(memstore.Faulty(store, func(_ string, _, n int64) (fault memstore.Fault) {
		if n == 0 {
			fault.Delay = delay
		}
		return fault
	}), remotereader.RetryPolicy{})
}

func TestList(t *testing.T) {
	keys := []string{"k1", "k2", "k3", "k4", "k5"}
	threePages := func(t *testing.T, fault func(int64) memstore.Fault) *rig {
		r := newRig(t, remotereader.RetryPolicy{}, fault)
		r.memory.SetPageSize(2)
		for _, key := range keys {
			r.memory.Put(key, nil)
		}
		return r
	}

	bubble(t, "retries each page", func(t *testing.T) {
		r := threePages(t, script(memstore.Fault{}, memstore.Fault{Err: remotereader.ErrThrottled}, memstore.Fault{Stall: true}))
		if got, err := listKeys(r.ctx, r.Bucket); err != nil || !slices.Equal(got, keys) || r.stats.Requests.Load() != 5 {
			t.Errorf("got %v and %v after %d requests", got, err, r.stats.Requests.Load())
		}
	})
	bubble(t, "is lazy", func(t *testing.T) {
		r := threePages(t, script())
		for _, err := range r.List(r.ctx, remotereader.ListQuery{}) {
			if err != nil {
				t.Error(err)
			}
			break
		}
		if r.memory.Lists() != 1 {
			t.Errorf("one page took %d requests", r.memory.Lists())
		}
	})
	bubble(t, "gives up on a dead store", func(t *testing.T) {
		r := threePages(t, always(memstore.Fault{Stall: true}))
		start := time.Now()
		_, err := listKeys(r.ctx, r.Bucket)
		if !slices.Equal(kindsOf(err), []error{remotereader.ErrUnavailable}) || time.Since(start) > 10*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
	for _, delay := range []time.Duration{8 * time.Second, 100 * time.Second} {
		bubble(t, "waits "+delay.String()+" for a page", func(t *testing.T) {
			start := time.Now()
			got, err := listKeys(t.Context(), slowToList(keys, delay))
			if err != nil || !slices.Equal(got, keys) || time.Since(start) != delay {
				t.Errorf("got %v and %v after %v", got, err, time.Since(start))
			}
		})
	}
	bubble(t, "does not wait for ever", func(t *testing.T) {
		start := time.Now()
		_, err := listKeys(t.Context(), slowToList(keys, time.Hour))
		if !slices.Equal(kindsOf(err), []error{remotereader.ErrUnavailable}) || time.Since(start) > 5*time.Minute {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
	t.Run("stops at a repeated token", func(t *testing.T) {
		_, err := listKeys(t.Context(), remotereader.NewBucket(loopingLister{}, remotereader.RetryPolicy{}))
		if !errors.Is(err, remotereader.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
	})
	t.Run("needs a lister", func(t *testing.T) {
		_, err := listKeys(t.Context(), remotereader.NewBucket(storeFunc(nil), remotereader.RetryPolicy{}))
		if !errors.Is(err, remotereader.ErrUnsupported) {
			t.Errorf("got %v, want ErrUnsupported", err)
		}
	})
}
