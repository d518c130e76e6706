// Package storetest checks that a store keeps the contract of
// [remotereader.Store] and, if it lists, of [remotereader.ObjectLister].
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/ktier/ktier/remotereader"
)

const (
	largeKey  = "read/large"
	largeSize = 3<<20 + 17
	smallKey  = "read/small"
	emptyKey  = "read/empty"

	// patience only tells a hung call from a slow one.
	patience = 30 * time.Second
)

// A prefix is the operator's choice, so keys can need escaping.
var oddKeys = []string{"odd/a b", "odd/a+b", "odd/a%20b", "odd/a=b&c", "odd/a?b#c", "odd/größe", "odd/t-_A.b/0/00-x.log"}

// Run calls open once, and tests the store that it returns. That store must
// hold exactly the given objects: about 3 MiB under 1,100 keys, enough to fill
// more than one page of a usual listing.
func Run(t *testing.T, open func(t *testing.T, objects map[string][]byte) remotereader.Store) {
	t.Helper()
	s := suite{objects: fixture()}
	s.store = open(t, s.objects)

	t.Run("CancelOthers", s.cancelOthers) // first, while the store may have no token yet
	t.Run("Ranges", s.ranges)
	t.Run("OddKeys", s.oddKeys)
	t.Run("Missing", s.missing)
	t.Run("Cancel", s.cancel)
	t.Run("CloseEarly", s.closeEarly)
	t.Run("Parallel", s.parallel)
	t.Run("Bucket", s.bucket)
	if _, ok := s.store.(remotereader.ObjectLister); ok {
		t.Run("List", s.list)
		t.Run("CancelList", s.cancelList)
	}
}

func fixture() map[string][]byte {
	large := make([]byte, largeSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	objects := map[string][]byte{largeKey: large, smallKey: []byte("0123456789"), emptyKey: {}}
	for _, key := range append(listKeys(), oddKeys...) {
		objects[key] = []byte(key)
	}
	return objects
}

type suite struct {
	store   remotereader.Store
	objects map[string][]byte
}

func (s suite) read(ctx context.Context, key string, pos, n int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	body, err := s.store.ReadRange(ctx, key, pos, n)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(body)
	return data, errors.Join(err, body.Close())
}

func (s suite) checkRange(t *testing.T, key string, pos, n int64) {
	t.Helper()
	want := s.objects[key]
	want = want[min(pos, int64(len(want))):]
	want = want[:min(n, int64(len(want)))]
	got, err := s.read(t.Context(), key, pos, n)
	if err != nil {
		t.Errorf("ReadRange(%q, %d, %d): %v", key, pos, n, err)
	} else if !bytes.Equal(got, want) {
		t.Errorf("ReadRange(%q, %d, %d): got %d bytes %.16x, want %d bytes %.16x", key, pos, n, len(got), got, len(want), want)
	}
}

func (s suite) ranges(t *testing.T) {
	for _, c := range []struct {
		name, key string
		pos, n    int64
	}{
		{"whole", smallKey, 0, 10},
		{"first byte", smallKey, 0, 1},
		{"middle", smallKey, 3, 4},
		{"last byte", smallKey, 9, 1},
		{"ends past the end", smallKey, 7, 100},
		{"ends far past the end", smallKey, 0, math.MaxUint32 + 5},
		{"starts at the end", smallKey, 10, 5},
		{"starts past the end", smallKey, 11, 5},
		{"starts past 4 GiB", smallKey, math.MaxUint32 + 2, 5},
		{"empty object", emptyKey, 0, 5},
		{"large", largeKey, 1, largeSize - 2},
	} {
		t.Run(c.name, func(t *testing.T) { s.checkRange(t, c.key, c.pos, c.n) })
	}
}

func (s suite) oddKeys(t *testing.T) {
	for _, key := range oddKeys {
		s.checkRange(t, key, 0, 100)
	}
}

func (s suite) missing(t *testing.T) {
	for _, key := range []string{"absent", "read/absent", "read/smal", smallKey + "/below"} {
		if _, err := s.read(t.Context(), key, 0, 1); !errors.Is(err, remotereader.ErrMissing) {
			t.Errorf("ReadRange(%q): got %v, want ErrMissing", key, err)
		}
	}
}

func (s suite) cancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	body, err := s.store.ReadRange(ctx, largeKey, 0, largeSize)
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	cancel()

	// Bytes that have already arrived may still be read.
	result := make(chan error, 1)
	go func() {
		n, err := io.Copy(io.Discard, body)
		if err == nil && n != largeSize {
			result <- fmt.Errorf("a cancelled stream ended in io.EOF after %d of %d bytes", n, largeSize)
		}
		close(result)
	}()
	select {
	case err := <-result:
		if err != nil {
			t.Error(err)
		}
	case <-time.After(patience):
		t.Error("cancelling the context did not unblock Read")
	}

	if _, err := s.read(ctx, smallKey, 0, 1); err == nil {
		t.Error("a read with a cancelled context succeeded")
	}
}

// cancelOthers checks that reads which are cancelled, as those that lose a race
// are, do not take down others with which they share a token or a connection.
func (s suite) cancelOthers(t *testing.T) {
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Microsecond<<i)
			defer cancel()
			if got, err := s.read(ctx, smallKey, 0, 10); err == nil && len(got) != 10 {
				t.Errorf("a cancelled read ended in io.EOF after %d of 10 bytes", len(got))
			}
		})
		wg.Go(func() { s.checkRange(t, smallKey, 0, 10) })
	}
	wg.Wait()
}

func (s suite) closeEarly(t *testing.T) {
	body, err := s.store.ReadRange(t.Context(), largeKey, 0, largeSize)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(body, make([]byte, 100)); err != nil {
		t.Error(err)
	}
	if err := body.Close(); err != nil {
		t.Errorf("Close before the end: %v", err)
	}
	s.checkRange(t, largeKey, 50, 100)
}

func (s suite) parallel(t *testing.T) {
	var wg sync.WaitGroup
	for i := range uint64(32) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(i, 0))
			for range 3 {
				s.checkRange(t, largeKey, random.Int64N(largeSize), 1+random.Int64N(128<<10))
			}
		})
	}
	wg.Wait()
}

func (s suite) bucket(t *testing.T) {
	bucket := remotereader.NewBucket(s.store, remotereader.RetryPolicy{StallTimeout: patience})
	for _, key := range []string{largeKey, emptyKey} {
		if got, err := bucket.ReadAll(t.Context(), key, largeSize); err != nil || !bytes.Equal(got, s.objects[key]) {
			t.Errorf("ReadAll(%q): got %d bytes and error %v, want the object's %d", key, len(got), err, len(s.objects[key]))
		}
	}
	if err := bucket.ReadAt(t.Context(), smallKey, make([]byte, 8), 5); !errors.Is(err, remotereader.ErrCorrupt) {
		t.Errorf("ReadAt past the end: got %v, want ErrCorrupt", err)
	}
}
