package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/pinterest"
)

const (
	searchPatience = 10 * time.Second
	searchFolders  = 16
)

func holdsTopic(ctx context.Context, reader remotereader.SegmentLister, topic string) bool {
	stored, _ := reader.ListTopic(ctx, topic)
	return len(stored) > 0
}

// findTopic looks for a topic that is not where the flags say, under nearby
// prefixes and in every layout. It returns what to change, or "".
func (s *source) findTopic(ctx context.Context) string {
	if holdsTopic(ctx, s.reader, s.topic) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, searchPatience)
	defer cancel()

	// A folder's store is rooted at the folder, so its neighbours need their own.
	given, folder := s.store.Prefix, false
	if scheme, rest, _ := strings.Cut(strings.TrimSpace(s.storage), ":///"); strings.EqualFold(scheme, "file") {
		given, folder = rest, true
	}
	prefixes, names := s.nearby(ctx, given), slices.Concat([]string{s.layout}, layouts)
	fixes := make([]string, len(prefixes)*len(names))
	var group errgroup.Group
	group.SetLimit(16)
	for i := range fixes {
		prefix, layout := prefixes[i/len(names)], names[i%len(names)]
		group.Go(func() error {
			store, where := s.store, fmt.Sprintf("the key prefix %q, not %q", prefix, given)
			if store.Prefix = prefix; folder {
				other := sourceFlags{storage: "file:///" + prefix, layout: layout}
				var err error
				if store, err = other.openStore(ctx); err != nil {
					return nil // there is no such folder
				}
				defer store.Close()
				where = "--storage " + other.storage
			}
			if !holdsTopic(ctx, s.listerOf(layout, store.Store, store.Prefix), s.topic) {
				return nil
			}
			var changes []string
			if layout != s.layout {
				changes = append(changes, "--layout "+layout)
			}
			if prefix != given {
				changes = append(changes, where)
			}
			if changes != nil {
				fixes[i] = "the bucket has the topic elsewhere: use " + strings.Join(changes, " and ")
			}
			return nil
		})
	}
	_ = group.Wait() // a place that fails is just not the one
	if i := slices.IndexFunc(fixes, func(fix string) bool { return fix != "" }); i >= 0 {
		return fixes[i]
	}
	return ""
}

// nearby returns the prefixes that may have been meant, likeliest first.
func (s *source) nearby(ctx context.Context, given string) []string {
	bare := strings.Trim(path.Clean("/"+given), "/")
	parent, _ := path.Split(bare)
	all := []string{given, bare + "/", bare, "/" + bare + "/", "/" + bare, bare + "//", parent}
	if lister, ok := s.store.Store.(remotereader.ObjectLister); ok {
		within := s.store.Prefix
		if within != "" {
			within = bare + "/"
		}
		page, _ := lister.List(ctx, remotereader.ListQuery{Prefix: within, Folders: true})
		for _, child := range page.Folders[:min(len(page.Folders), searchFolders)] {
			all = append(all, strings.TrimPrefix(bare+"/", "/")+strings.TrimPrefix(child, within))
		}
	}
	var distinct []string
	for _, prefix := range all {
		if !slices.Contains(distinct, prefix) {
			distinct = append(distinct, prefix)
		}
	}
	return distinct
}

// listerOf returns a reader that has no keys, and does not retry.
func (s *source) listerOf(layout string, store remotereader.Store, prefix string) remotereader.SegmentLister {
	once := remotereader.RetryPolicy{Attempts: 1}
	switch layout {
	case "kafka-local":
		return kafkalocal.New(store, kafkalocal.Options{Prefix: prefix, Retry: once})
	case "pinterest":
		return pinterest.New(store, pinterest.Options{Prefix: prefix, EntropyBits: s.entropyBits, Retry: once})
	}
	return aiven.New(store, aiven.Options{Prefix: prefix, Retry: once})
}
