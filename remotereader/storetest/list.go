package storetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/remotereader"
)

func listKeys() []string {
	keys := []string{
		"list/a-1/0/x", "list/a-1/0/y", "list/a-1/10/x", "list/a-1/2/x",
		"list/a-2/0/x", "list/ab", "list/b/x", "list/c",
	}
	for i := range 1050 {
		keys = append(keys, fmt.Sprintf("many/%04d", i))
	}
	return keys
}

func (s suite) list(t *testing.T) {
	for _, c := range []struct {
		name  string
		query remotereader.ListQuery
	}{
		{"folder", remotereader.ListQuery{Prefix: "list/"}},
		{"part of a name", remotereader.ListQuery{Prefix: "list/a"}},
		{"whole key", remotereader.ListQuery{Prefix: "list/c"}},
		{"no match", remotereader.ListQuery{Prefix: "absent/"}},
		{"sizes", remotereader.ListQuery{Prefix: "read/"}},
		{"odd keys", remotereader.ListQuery{Prefix: "odd/"}},
		{"odd prefix", remotereader.ListQuery{Prefix: "odd/a+"}},
		{"after a key", remotereader.ListQuery{Prefix: "list/a-1/0/", After: "list/a-1/0/x"}},
		{"after part of a key", remotereader.ListQuery{Prefix: "many/", After: "many/104"}},
		{"after the last key", remotereader.ListQuery{Prefix: "many/", After: "many/9"}},
		{"pages", remotereader.ListQuery{Prefix: "many/"}},
		{"pages after a key", remotereader.ListQuery{Prefix: "many/", After: "many/0007"}},
		{"folders", remotereader.ListQuery{Prefix: "list/", Folders: true}},
		{"folders by part of a name", remotereader.ListQuery{Prefix: "list/a-", Folders: true}},
		{"folders at the top", remotereader.ListQuery{Folders: true}},
		{"folders over pages", remotereader.ListQuery{Prefix: "many/", Folders: true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, want := s.listAll(t, c.query), s.expect(c.query)
			compare(t, "object", got.Objects, want.Objects)
			compare(t, "folder", got.Folders, want.Folders)
			s.checkPages(t, c.query, want)
		})
	}
}

// checkPages looks at the store's own pages, before a Bucket has sorted them.
func (s suite) checkPages(t *testing.T, query remotereader.ListQuery, want remotereader.ListPage) {
	t.Helper()
	var objects []remotereader.Object
	seen, promised := map[remotereader.Object]bool{}, false
	for more := true; more; more = query.Token != "" {
		// A Bucket repeats a request that fails or is slow, so a token must last.
		page := s.listPage(t, query)
		if query.Token != "" {
			page = s.listPage(t, query)
		}
		for _, object := range page.Objects {
			if !seen[object] {
				seen[object], objects = true, append(objects, object)
			}
		}
		promised, query.Token = promised || page.InOrder, page.Next
	}
	byKey := func(a, b remotereader.Object) int { return strings.Compare(a.Key, b.Key) }
	if promised && !slices.IsSortedFunc(objects, byKey) {
		t.Error("a page is marked InOrder, but the keys are not in order")
	}
	slices.SortFunc(objects, byKey)
	compare(t, "the store's own object", objects, want.Objects)
}

func (s suite) listPage(t *testing.T, query remotereader.ListQuery) remotereader.ListPage {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	page, err := s.store.(remotereader.ObjectLister).List(ctx, query)
	if err != nil {
		t.Fatal(err)
	}
	return page
}

// cancelList checks that a listing that was cut short does not pass for a whole one.
func (s suite) cancelList(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.store.(remotereader.ObjectLister).List(ctx, remotereader.ListQuery{Prefix: "list/"}); err == nil {
		t.Error("a listing with a cancelled context succeeded")
	}
}

func compare[T remotereader.Object | string](t *testing.T, what string, got, want []T) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Errorf("%s %d is %v, want %v", what, i, got[i], want[i])
			return
		}
	}
	if len(got) != len(want) {
		t.Errorf("got %d %ss, want %d", len(got), what, len(want))
	}
}

func (s suite) listAll(t *testing.T, query remotereader.ListQuery) remotereader.ListPage {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var all remotereader.ListPage
	bucket := remotereader.NewBucket(s.store, remotereader.RetryPolicy{Attempts: 1, StallTimeout: patience})
	for page, err := range bucket.List(ctx, query) {
		if err != nil {
			t.Fatal(err)
		}
		all.Objects = append(all.Objects, page.Objects...)
		all.Folders = append(all.Folders, page.Folders...)
	}
	return all
}

func (s suite) expect(query remotereader.ListQuery) remotereader.ListPage {
	var all remotereader.ListPage
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		rest, match := strings.CutPrefix(key, query.Prefix)
		folder, _, nested := strings.Cut(rest, "/")
		switch {
		case !match || key <= query.After:
		case nested && query.Folders:
			all.Folders = append(all.Folders, query.Prefix+folder+"/")
		default:
			all.Objects = append(all.Objects, remotereader.Object{Key: key, Size: int64(len(s.objects[key]))})
		}
	}
	all.Folders = slices.Compact(all.Folders)
	return all
}
