package cli

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/internal/layouts"
	"github.com/ktier/ktier/remotereader/file"
)

// findTopic looks for a topic that is not where the flags say. It returns what
// to change, or "".
func (s *source) findTopic(ctx context.Context) string {
	given := s.site
	if s.store.Folder != "" {
		// The store is rooted at the folder, so it cannot see the neighbours.
		given.Store = file.New("/")
		given.Prefix = strings.TrimPrefix(filepath.ToSlash(filepath.Clean(s.store.Folder))+"/", "/") + given.Prefix
	}
	found, ok := layouts.Search(ctx, given, s.topic)
	switch {
	case !ok:
		return ""
	case s.store.Folder != "":
		return layouts.Fix(given, found, "--storage file:///"+found.Prefix)
	}
	return layouts.Fix(given, found, "")
}

// refineForFolder takes the search of consumer.Check beyond a file store's root.
func (s *source) refineForFolder(ctx context.Context, problems []consumer.Problem) {
	misplaced := func(p consumer.Problem) bool { return layouts.MayBeMisplaced(p.Kind) }
	if s.store.Folder == "" || !slices.ContainsFunc(problems, misplaced) {
		return
	}
	fix := s.findTopic(ctx)
	for i, p := range problems {
		if fix != "" && misplaced(p) {
			problems[i].Fix = fix
		}
	}
}
