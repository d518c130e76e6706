package remotereader_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ktier/ktier/remotereader"
)

// A fixedOrder lists its keys as they stand. Like some stores in no order, it
// takes After to be a place in that order.
type fixedOrder struct {
	remotereader.Store
	keys     []string
	pageSize int
	promise  bool
	requests int
}

func (f *fixedOrder) List(_ context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	f.requests++
	page := remotereader.ListPage{InOrder: f.promise}
	first, err := strconv.Atoi(query.Token)
	if err != nil {
		first = slices.Index(f.keys, query.After) + 1
	}
	end := min(first+f.pageSize, len(f.keys))
	for _, key := range f.keys[first:end] {
		if query.Folders {
			page.Folders = append(page.Folders, key)
		} else {
			page.Objects = append(page.Objects, remotereader.Object{Key: key})
		}
	}
	if end < len(f.keys) {
		page.Next = strconv.Itoa(end)
	}
	return page, nil
}

func numberedKeys(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("k%05d", i))
	}
	return keys
}

// firstNames stops the listing once it has n keys or folders.
func firstNames(t *testing.T, bucket *remotereader.Bucket, query remotereader.ListQuery, n int) (names []string) {
	t.Helper()
	for page, err := range bucket.List(t.Context(), query) {
		if err != nil {
			t.Fatal(err)
		}
		for _, object := range page.Objects {
			names = append(names, object.Key)
		}
		if names = append(names, page.Folders...); len(names) >= n {
			return names[:n]
		}
	}
	return names
}

func TestListingInNoOrder(t *testing.T) {
	keys := numberedKeys(4000)
	shuffled := slices.Clone(keys)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(keys), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	for name, order := range map[string][]string{
		"shuffled":           shuffled,
		"sorted pages":       slices.Concat(keys[3000:], keys[1000:3000], keys[:1000]),
		"the least key last": slices.Concat(keys[1:], keys[:1]),
		"each key twice":     slices.Sorted(slices.Values(slices.Concat(keys, keys))),
		"overlapping pages":  slices.Concat(keys[:1000], keys[990:]),
	} {
		for _, c := range []struct {
			query remotereader.ListQuery
			n     int
			want  []string
		}{
			{remotereader.ListQuery{}, 1, keys[:1]},
			{remotereader.ListQuery{}, 10_000, keys},
			{remotereader.ListQuery{After: keys[1500]}, 10_000, keys[1501:]},
			{remotereader.ListQuery{Folders: true}, 10_000, keys},
		} {
			bucket := remotereader.NewBucket(&fixedOrder{keys: order, pageSize: 1000}, remotereader.RetryPolicy{})
			for try := range 2 { // the second has learnt from the first
				if got := firstNames(t, bucket, c.query, c.n); !slices.Equal(got, c.want) {
					t.Errorf("%s, %+v, try %d: got %d names, the first %q, want %d from %s", name, c.query, try, len(got), got[:min(1, len(got))], len(c.want), c.want[0])
				}
			}
		}
	}
}

func TestOneLongListingProvesOrder(t *testing.T) {
	for count, laterRequests := range map[int]int{4000: 1, 40: 4} {
		store := &fixedOrder{keys: numberedKeys(count), pageSize: count / 4}
		bucket := remotereader.NewBucket(store, remotereader.RetryPolicy{})
		firstNames(t, bucket, remotereader.ListQuery{}, 1)
		firstNames(t, bucket, remotereader.ListQuery{After: store.keys[5]}, 1)
		if store.requests != 4+laterRequests {
			t.Errorf("%d keys took %d requests, want 4 and then %d", count, store.requests, laterRequests)
		}
	}
}

func TestBrokenPromiseOfOrder(t *testing.T) {
	keys := numberedKeys(4)
	open := func(pageSize int) *remotereader.Bucket {
		store := &fixedOrder{keys: slices.Concat(keys[2:], keys[:2]), pageSize: pageSize, promise: true}
		return remotereader.NewBucket(store, remotereader.RetryPolicy{})
	}
	if got, err := listKeys(t.Context(), open(3)); err != nil || !slices.Equal(got, keys) {
		t.Errorf("disorder on the first page: got %v and %v", got, err)
	}

	bucket := open(2)
	if _, err := listKeys(t.Context(), bucket); !errors.Is(err, remotereader.ErrUnavailable) || !strings.Contains(err.Error(), "order") {
		t.Errorf("disorder on the second page: got %v, want an error that says so", err)
	}
	if got, err := listKeys(t.Context(), bucket); err != nil || !slices.Equal(got, keys) {
		t.Errorf("the next listing: got %v and %v", got, err)
	}
}
