// Package memstore holds objects in memory, and injects faults into any store.
package memstore

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ktier/ktier/remotereader"
)

// A Store is an in-memory [remotereader.ObjectLister].
type Store struct {
	reads, lists, bytesRead atomic.Int64

	mu       sync.RWMutex // guards the rest
	objects  map[string][]byte
	sorted   []string // the keys; nil once they change
	pageSize int
}

// New returns an empty store that lists 1,000 entries a page.
func New() *Store { return &Store{objects: map[string][]byte{}, pageSize: 1000} }

// Put stores data without copying it. The caller must not change it afterwards.
func (s *Store) Put(key string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[key], s.sorted = data, nil
}

// Delete removes an object if it exists.
func (s *Store) Delete(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, key)
	s.sorted = nil
}

// Get returns an object's bytes, which the caller must not change.
func (s *Store) Get(key string) ([]byte, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	data, ok := s.objects[key]
	return data, ok
}

// Keys returns every key in rising order.
func (s *Store) Keys() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.objects))
}

// SetPageSize sets how many entries a page of a listing holds.
func (s *Store) SetPageSize(entries int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pageSize = max(1, entries)
}

// Reads counts the calls to ReadRange.
func (s *Store) Reads() int64 { return s.reads.Load() }

// Lists counts the calls to List.
func (s *Store) Lists() int64 { return s.lists.Load() }

// BytesRead counts the bytes that callers have read from streams.
func (s *Store) BytesRead() int64 { return s.bytesRead.Load() }

// ReadRange implements [remotereader.Store].
func (s *Store) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	s.reads.Add(1)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	data, ok := s.Get(key)
	if !ok {
		return nil, fmt.Errorf("no such key: %w", remotereader.ErrMissing)
	}
	data = data[min(pos, int64(len(data))):]
	data = data[:min(n, int64(len(data)))]
	return io.NopCloser(&stream{ctx, bytes.NewReader(data), &s.bytesRead}), nil
}

type stream struct {
	ctx   context.Context
	data  *bytes.Reader
	count *atomic.Int64
}

func (s *stream) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.data.Read(p)
	s.count.Add(int64(n))
	return n, err
}

// List implements [remotereader.ObjectLister].
func (s *Store) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	s.lists.Add(1)
	page := remotereader.ListPage{InOrder: true}
	if err := ctx.Err(); err != nil {
		return page, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sorted == nil {
		s.sorted = slices.Sorted(maps.Keys(s.objects))
	}

	var names []string // of objects and folders
	after := max(query.After, query.Token)
	first, _ := slices.BinarySearch(s.sorted, max(after, query.Prefix))
	for _, key := range s.sorted[first:] {
		rest, ok := strings.CutPrefix(key, query.Prefix)
		if !ok || len(names) > s.pageSize {
			break
		}
		if i := strings.IndexByte(rest, '/'); query.Folders && i >= 0 {
			key = query.Prefix + rest[:i+1]
		}
		if key > after {
			names, after = append(names, key), key
		}
	}
	if len(names) > s.pageSize {
		names = names[:s.pageSize]
		page.Next = names[len(names)-1]
	}
	for _, name := range names {
		if query.Folders && strings.HasSuffix(name[len(query.Prefix):], "/") {
			page.Folders = append(page.Folders, name)
		} else {
			page.Objects = append(page.Objects, remotereader.Object{Key: name, Size: int64(len(s.objects[name]))})
		}
	}
	return page, nil
}
