package remotereader_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
)

const (
	objectKey  = "topic/0/segment.log"
	objectSize = 4 << 20
)

var object = sync.OnceValue(func() []byte {
	data := make([]byte, objectSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// A rig is a bucket over a store whose requests, numbered from 0, go wrong as told.
type rig struct {
	*remotereader.Bucket
	t      *testing.T
	memory *memstore.Store
	stats  remotereader.Counters
	ctx    context.Context
}

func newRig(t *testing.T, policy remotereader.RetryPolicy, fault func(request int64) memstore.Fault) *rig {
	r := &rig{t: t, memory: memstore.New()}
	r.memory.Put(objectKey, object())
	var requests atomic.Int64
	r.Bucket = remotereader.NewBucket(memstore.Faulty(r.memory, func(string, int64, int64) memstore.Fault {
		return fault(requests.Add(1) - 1)
	}), policy)
	r.ctx = remotereader.WithCounters(t.Context(), &r.stats)
	return r
}

// script gives the first requests these faults, and later ones none.
func script(faults ...memstore.Fault) func(int64) memstore.Fault {
	return func(request int64) memstore.Fault {
		if request < int64(len(faults)) {
			return faults[request]
		}
		return memstore.Fault{}
	}
}

func always(fault memstore.Fault) func(int64) memstore.Fault {
	return func(int64) memstore.Fault { return fault }
}

// read checks the bytes of a read that succeeds.
func (r *rig) read(pos, n int64) (time.Duration, error) {
	p := make([]byte, n)
	start := time.Now()
	err := r.ReadAt(r.ctx, objectKey, p, pos)
	if err == nil && !bytes.Equal(p, object()[pos:pos+n]) {
		r.t.Errorf("wrong bytes in %d from %d", n, pos)
	}
	return time.Since(start), err
}

func bubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func kindsOf(err error) (kinds []error) {
	for _, kind := range []error{
		remotereader.ErrMissing, remotereader.ErrDenied, remotereader.ErrExpired, remotereader.ErrThrottled,
		remotereader.ErrArchived, remotereader.ErrUnavailable, remotereader.ErrCorrupt, remotereader.ErrUnsupported,
		context.Canceled, context.DeadlineExceeded,
	} {
		if errors.Is(err, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func TestReadAtGivesUp(t *testing.T) {
	for _, c := range []struct {
		name     string
		fault    memstore.Fault
		want     error
		requests int64 // at most
		within   time.Duration
	}{
		{"missing", memstore.Fault{Err: remotereader.ErrMissing}, remotereader.ErrMissing, 1, 0},
		{"denied", memstore.Fault{Err: remotereader.ErrDenied}, remotereader.ErrDenied, 1, 0},
		{"archived", memstore.Fault{Err: remotereader.ErrArchived}, remotereader.ErrArchived, 1, 0},
		{"expired", memstore.Fault{Err: remotereader.ErrExpired}, remotereader.ErrExpired, 3, 150 * time.Millisecond},
		{"throttled", memstore.Fault{Err: remotereader.ErrThrottled}, remotereader.ErrThrottled, 12, 5 * time.Second},
		{"no kind", memstore.Fault{Err: errors.New("refused")}, remotereader.ErrUnavailable, 6, 2 * time.Second},
		{"EOF instead of an answer", memstore.Fault{Err: io.EOF}, remotereader.ErrUnavailable, 6, 2 * time.Second},
		{"the store's own timeout", memstore.Fault{Err: context.DeadlineExceeded}, remotereader.ErrUnavailable, 6, 2 * time.Second},
		{"cut at once", memstore.Fault{Cut: true}, remotereader.ErrUnavailable, 6, 2 * time.Second},
		{"cut after a byte", memstore.Fault{At: 1, Cut: true}, remotereader.ErrUnavailable, 6, 2 * time.Second},
		{"no answer", memstore.Fault{Delay: time.Hour}, remotereader.ErrUnavailable, 4, 6100 * time.Millisecond},
		{"stalled body", memstore.Fault{Stall: true}, remotereader.ErrUnavailable, 4, 6100 * time.Millisecond},
		{"ten bytes a second", memstore.Fault{Rate: 10}, remotereader.ErrUnavailable, 15, 10 * time.Second},
	} {
		bubble(t, c.name, func(t *testing.T) {
			r := newRig(t, remotereader.RetryPolicy{}, always(c.fault))
			took, err := r.read(100, 1<<20)
			if !slices.Equal(kindsOf(err), []error{c.want}) || !strings.Contains(err.Error(), objectKey+", bytes 100-1048675") {
				t.Errorf("got %v, want only %v with the key and range", err, c.want)
			}
			if n := r.stats.Requests.Load(); n > c.requests || took > c.within {
				t.Errorf("took %d requests and %v, want at most %d and %v", n, took, c.requests, c.within)
			}
		})
	}
}

func TestReadAtRecovers(t *testing.T) {
	down := memstore.Fault{Err: remotereader.ErrUnavailable}
	for name, faults := range map[string][]memstore.Fault{
		"no fault":             nil,
		"five errors":          {down, down, down, down, down},
		"expired twice":        {{Err: remotereader.ErrExpired}, {Err: remotereader.ErrExpired}},
		"throttled":            slices.Repeat([]memstore.Fault{{Err: remotereader.ErrThrottled}}, 6),
		"cut before last byte": {{At: 1<<20 - 1, Cut: true}},
		"cut twenty times":     slices.Repeat([]memstore.Fault{{At: 50_000, Cut: true}}, 20),
		"stalls with progress": slices.Repeat([]memstore.Fault{{At: 100_000, Stall: true}}, 4),
		"progress between":     {down, down, down, down, {At: 100_000, Cut: true}, down, down, down, down},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, remotereader.RetryPolicy{DisableRacing: true}, script(faults...))
			if _, err := r.read(7, 1<<20); err != nil {
				t.Fatal(err)
			}
			got := [3]int64{r.stats.Requests.Load(), r.stats.Retries.Load(), r.stats.Bytes.Load()}
			if want := [3]int64{int64(len(faults)) + 1, int64(len(faults)), 1 << 20}; got != want {
				t.Errorf("requests, retries and bytes are %v, want %v", got, want)
			}
		})
	}
}

func TestSlowBodyIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, remotereader.RetryPolicy{}, always(memstore.Fault{Rate: 10_000}))
		if took, err := r.read(0, 200_000); err != nil || r.stats.Requests.Load() != 1 {
			t.Errorf("got %v after %v and %d requests", err, took, r.stats.Requests.Load())
		}
	})
}

func TestReadAtBounds(t *testing.T) {
	r := newRig(t, remotereader.RetryPolicy{}, script())
	if err := r.ReadAt(r.ctx, "absent", nil, 5); err != nil || r.memory.Reads() != 0 {
		t.Errorf("an empty read gave %v after %d requests", err, r.memory.Reads())
	}
	for _, pos := range []int64{-1, objectSize - 9, objectSize, objectSize + 1, math.MaxInt64} {
		if _, err := r.read(pos, 10); !errors.Is(err, remotereader.ErrCorrupt) {
			t.Errorf("10 bytes from %d: got %v, want ErrCorrupt", pos, err)
		}
	}
}

type storeFunc func(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error)

func (f storeFunc) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	return f(ctx, key, pos, n)
}

func TestStoreThatIgnoresTheRange(t *testing.T) {
	bucket := remotereader.NewBucket(storeFunc(func(context.Context, string, int64, int64) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(object())), nil
	}), remotereader.RetryPolicy{})
	if err := bucket.ReadAt(t.Context(), objectKey, make([]byte, 10), 10); !errors.Is(err, remotereader.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
}

func TestCallerContextEnds(t *testing.T) {
	for name, fault := range map[string]memstore.Fault{
		"waiting for an answer": {Delay: time.Hour},
		"in the body":           {At: 10, Stall: true},
		"backing off":           {Err: remotereader.ErrThrottled},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, remotereader.RetryPolicy{}, always(fault))
			var cancel context.CancelFunc
			r.ctx, cancel = context.WithTimeout(r.ctx, 1500*time.Millisecond)
			defer cancel()
			took, err := r.read(0, 1000)
			if !slices.Equal(kindsOf(err), []error{context.DeadlineExceeded}) || took != 1500*time.Millisecond {
				t.Errorf("got %v after %v", err, took)
			}
		})
	}
}

func TestReadAll(t *testing.T) {
	for _, c := range []struct {
		size, limit int64
		want        error
	}{
		{0, 0, nil}, {0, 10, nil}, {10, 10, nil}, {8 << 10, math.MaxInt64, nil}, {100_001, 1 << 20, nil},
		{1, 0, remotereader.ErrUnsupported}, {objectSize, 100, remotereader.ErrUnsupported},
	} {
		r := newRig(t, remotereader.RetryPolicy{DisableRacing: true}, script())
		r.memory.Put("small", object()[:c.size])
		got, err := r.ReadAll(r.ctx, "small", c.limit)
		if !errors.Is(err, c.want) || err == nil && !bytes.Equal(got, object()[:c.size]) {
			t.Errorf("%+v: got %d bytes and %v", c, len(got), err)
		}
		if r.memory.Reads() != 1 || r.memory.BytesRead()-1 > c.limit {
			t.Errorf("%+v: %d requests read %d bytes", c, r.memory.Reads(), r.memory.BytesRead())
		}
	}
}

// Whatever mix of faults, races and takeovers a read meets, it returns the
// right bytes or an error. The bubble fails if a goroutine is left behind.
func TestRandomFaults(t *testing.T) {
	for seed := range uint64(10) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newRig(t, remotereader.RetryPolicy{Attempts: 20}, func(request int64) memstore.Fault {
				random := rand.New(rand.NewPCG(seed, uint64(request)))
				f := memstore.Fault{Delay: time.Duration(random.IntN(40)) * time.Millisecond, At: random.Int64N(300_000)}
				switch random.IntN(30) {
				case 0:
					f.Err = remotereader.ErrUnavailable
				case 1, 2:
					f.Cut = true
				case 3:
					f.Stall = true
				case 4:
					f.Pause = time.Duration(random.IntN(200)) * time.Millisecond
				case 5:
					f.Delay *= 5
				case 6:
					f.Rate = 500_000
				}
				return f
			})
			r.memory.Put("small", object()[:250_000])
			var wg sync.WaitGroup
			for worker := range uint64(8) {
				wg.Go(func() {
					random := rand.New(rand.NewPCG(seed, ^worker))
					for range 10 {
						if _, err := r.read(random.Int64N(1<<20), 1+random.Int64N(500_000)); err != nil {
							t.Error(err)
						}
						if got, err := r.ReadAll(r.ctx, "small", 1<<20); err != nil || !bytes.Equal(got, object()[:250_000]) {
							t.Errorf("ReadAll: got %d bytes and %v", len(got), err)
						}
					}
				})
			}
			wg.Wait()
			if r.stats.Races.Load() == 0 || r.stats.Retries.Load() == 0 {
				t.Errorf("%d races and %d retries", r.stats.Races.Load(), r.stats.Retries.Load())
			}
		})
	}
}

// BenchmarkReadAt compares a Bucket with the bare store, for 32 reads of 4 MiB
// at a time that arrive in 64 KiB pieces.
func BenchmarkReadAt(b *testing.B) {
	store := storeFunc(func(_ context.Context, _ string, pos, n int64) (io.ReadCloser, error) {
		return io.NopCloser(pieces{bytes.NewReader(object()[pos : pos+n])}), nil
	})
	bucket := remotereader.NewBucket(store, remotereader.RetryPolicy{})
	run := func(name string, read func(p []byte) error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(objectSize)
			b.ReportAllocs()
			buffers := slices.Collect(slices.Chunk(bytes.Repeat(object(), 32), objectSize))
			var reads atomic.Int64
			var wg sync.WaitGroup
			b.ResetTimer()
			for _, p := range buffers {
				wg.Go(func() {
					for reads.Add(1) <= int64(b.N) {
						if err := read(p); err != nil {
							b.Error(err)
						}
					}
				})
			}
			wg.Wait()
		})
	}
	run("store", func(p []byte) error {
		body, _ := store.ReadRange(b.Context(), objectKey, 0, objectSize)
		_, err := io.ReadFull(body, p)
		return err
	})
	run("bucket", func(p []byte) error { return bucket.ReadAt(b.Context(), objectKey, p, 0) })
}

type pieces struct{ io.Reader }

func (r pieces) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 64<<10)]) }

func TestAbsentTokenFileIsNoMissingObject(t *testing.T) {
	store := memstore.Faulty(memstore.New(), func(string, int64, int64) memstore.Fault {
		return memstore.Fault{Err: &fs.PathError{Op: "open", Path: "token", Err: fs.ErrNotExist}}
	})
	_, err := remotereader.NewBucket(store, remotereader.RetryPolicy{Attempts: 1}).ReadAll(t.Context(), "key", 1)
	if !errors.Is(err, remotereader.ErrUnavailable) || errors.Is(err, remotereader.ErrMissing) {
		t.Errorf("got %v", err)
	}
}
