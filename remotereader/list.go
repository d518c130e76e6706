package remotereader

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
)

// A listing of more than proofKeys keys that is in order to its end is taken to show that
// the store always lists in order. That is three usual pages.
const proofKeys = 3000

// A listOrder is what a Bucket has learnt about the order of its store's keys.
// A caller may stop a listing at any key and conclude that no smaller one
// exists, so pages are passed on one by one only if their order can be trusted.
type listOrder struct {
	unpromised atomic.Bool // a page was not marked InOrder
	proven     atomic.Bool // a whole listing of more than proofKeys was in order
	broken     atomic.Bool // a key came after a greater one
}

func (o *listOrder) trusted() bool {
	return !o.broken.Load() && (o.proven.Load() || !o.unpromised.Load())
}

// List yields the pages of a listing, with keys and folders in rising byte order
// and none twice, whatever the store sends. It ends after an error. A store that
// is no [ObjectLister] is ErrUnsupported.
//
// It asks for each page as the caller iterates if the store is known to list in
// order, by its promise or from one long listing. Otherwise, and for Folders, it
// reads every key under the prefix first, and yields one page.
func (b *Bucket) List(ctx context.Context, query ListQuery) iter.Seq2[ListPage, error] {
	return func(yield func(ListPage, error) bool) {
		if err := b.list(ctx, query, func(page ListPage) bool { return yield(page, nil) }); err != nil {
			yield(ListPage{}, failure(ctx, fmt.Sprintf("list %q", query.Prefix), err))
		}
	}
}

func (b *Bucket) list(ctx context.Context, query ListQuery, yield func(ListPage) bool) error {
	// A store that lists in no order cannot be trusted to honour After, so it is asked
	// for every key. A query with a token is left alone, since a token fits only that query.
	sent := query
	if !b.order.trusted() && query.Token == "" {
		sent.After = ""
	}
	var (
		keys    keyTracker
		whole   ListPage
		yielded bool
	)
	for page, err := range b.pages(ctx, sent) {
		if err != nil {
			return err
		}
		if !page.InOrder {
			b.order.unpromised.Store(true)
		}
		page.Objects = keys.unseen(page.Objects, query.After)
		// A listing of folders does not count, since some services that sort their keys
		// put a folder before a key that starts with the folder's name.
		if keys.misplaced != "" && !query.Folders {
			b.order.broken.Store(true)
		}

		switch {
		case yielded && keys.misplaced != "":
			return fmt.Errorf("the store listed %q out of order, after earlier keys were used: %w", keys.misplaced, ErrUnavailable)
		case yielded || b.order.trusted() && !query.Folders && len(whole.Objects) == 0:
			if yielded = true; !yield(page) {
				return nil
			}
		case sent.After != "" && query.Token == "" && !b.order.trusted():
			return b.list(ctx, query, yield) // this time without After
		default:
			whole.Objects = append(whole.Objects, page.Objects...)
			whole.Folders = append(whole.Folders, page.Folders...)
		}
	}
	if yielded {
		return nil
	}

	if len(keys.seen) > proofKeys && keys.misplaced == "" {
		b.order.proven.Store(true)
	}
	slices.SortFunc(whole.Objects, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
	slices.Sort(whole.Folders)
	whole.Folders = slices.Compact(whole.Folders)
	yield(whole)
	return nil
}

// pages yields the pages as the store sends them.
func (b *Bucket) pages(ctx context.Context, query ListQuery) iter.Seq2[ListPage, error] {
	return func(yield func(ListPage, error) bool) {
		for tokens := map[string]bool{}; ; {
			tokens[query.Token] = true
			page, err := b.listPage(ctx, query)
			if err == nil && page.Next != "" && tokens[page.Next] {
				err = fmt.Errorf("the store repeats a page token: %w", ErrUnavailable)
			}
			if !yield(page, err) || err != nil || page.Next == "" {
				return
			}
			query.Token = page.Next
		}
	}
}

// A keyTracker follows the keys of one listing from page to page.
type keyTracker struct {
	seen      map[string]bool
	greatest  string
	misplaced string // a new key that came after a greater one
}

// unseen returns the objects that sort after a key and were not listed before.
func (k *keyTracker) unseen(objects []Object, after string) []Object {
	if k.seen == nil {
		k.seen = make(map[string]bool, len(objects))
	}
	fresh := make([]Object, 0, len(objects))
	for _, object := range objects {
		if k.seen[object.Key] {
			continue
		}
		if object.Key < k.greatest {
			k.misplaced = object.Key
		}
		k.seen[object.Key], k.greatest = true, max(k.greatest, object.Key)
		if object.Key > after {
			fresh = append(fresh, object)
		}
	}
	return fresh
}
