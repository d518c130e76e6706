package layouts

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/internal/site"
	"github.com/ktier/ktier/remotereader"
)

const (
	searchPatience = 10 * time.Second
	searchFolders  = 16
	searchesAtOnce = 16
)

// MayBeMisplaced reports whether a wrong prefix or layout can cause this kind of
// a preflight's problem.
func MayBeMisplaced(kind string) bool {
	return slices.Contains([]string{"missing", "unlocated", "unsupported", "not-tiered"}, kind)
}

// Holds reports whether a topic can be listed at a site.
func Holds(ctx context.Context, s site.Site, topic string) bool {
	reader, err := Open(s, nil, remotereader.RetryPolicy{Attempts: 2})
	if err != nil {
		return false
	}
	stored, _ := reader.ListTopic(ctx, topic) // a place that fails is just not the one
	return len(stored) > 0
}

// Search looks for a topic that is not at the given site, under nearby prefixes
// and in every layout.
func Search(ctx context.Context, given site.Site, topic string) (found site.Site, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, searchPatience)
	defer cancel()
	if Holds(ctx, given, topic) {
		return found, false
	}
	var sites []site.Site
	for _, prefix := range nearby(ctx, given) {
		for _, layout := range distinct(append([]string{given.Layout}, Names...)) {
			sites = append(sites, site.Site{Store: given.Store, Layout: layout, Prefix: prefix, EntropyBits: given.EntropyBits})
		}
	}
	sites = sites[1:] // that one is the given
	holds := make([]bool, len(sites))
	var group errgroup.Group
	group.SetLimit(searchesAtOnce)
	for i := range sites {
		group.Go(func() error {
			holds[i] = Holds(ctx, sites[i], topic)
			return nil
		})
	}
	_ = group.Wait()
	if i := slices.Index(holds, true); i >= 0 {
		return sites[i], true
	}
	return found, false
}

// Fix says what to change to get from one site to the other. prefix is the words
// for the other's prefix, or empty for the usual ones.
func Fix(given, found site.Site, prefix string) string {
	var changes []string
	if found.Layout != given.Layout {
		changes = append(changes, "the layout "+found.Layout)
	}
	if found.Prefix != given.Prefix {
		changes = append(changes, cmp.Or(prefix, fmt.Sprintf("the key prefix %q, not %q", found.Prefix, given.Prefix)))
	}
	return "the bucket has the topic elsewhere: use " + strings.Join(changes, " and ")
}

// nearby returns the prefixes that may have been meant, likeliest first.
func nearby(ctx context.Context, given site.Site) []string {
	bare := strings.Trim(path.Clean("/"+given.Prefix), "/")
	parent, _ := path.Split(bare)
	all := []string{given.Prefix, bare + "/", bare, "/" + bare + "/", "/" + bare, bare + "//", parent}
	if lister, ok := given.Store.(remotereader.ObjectLister); ok {
		page, _ := lister.List(ctx, remotereader.ListQuery{Prefix: strings.TrimPrefix(bare+"/", "/"), Folders: true})
		all = append(all, page.Folders[:min(len(page.Folders), searchFolders)]...)
	}
	return distinct(all)
}

func distinct(all []string) (some []string) {
	for _, s := range all {
		if !slices.Contains(some, s) {
			some = append(some, s)
		}
	}
	return some
}
