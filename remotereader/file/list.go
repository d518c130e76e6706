package file

import (
	"context"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/ktier/ktier/remotereader"
)

const pageSize = 1000

// List implements [remotereader.ObjectLister]. It follows symbolic links to
// files within the folder, but does not descend into linked folders.
func (s *Store) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return remotereader.ListPage{}, withKind(err)
	}
	defer root.Close()

	l := listing{files: root.FS(), query: query, after: max(query.After, query.Token)}
	folder, _ := path.Split(query.Prefix)
	if folder != "" && !fs.ValidPath(strings.TrimSuffix(folder, "/")) {
		return l.page, nil // no key starts like this
	}
	if err := l.walk(ctx, folder); err != nil {
		return remotereader.ListPage{}, err
	}
	return l.page, nil
}

// A listing fills one page.
type listing struct {
	files fs.FS
	query remotereader.ListQuery
	after string
	page  remotereader.ListPage
}

// walk visits a folder, whose name is empty or ends in a slash, in key order.
func (l *listing) walk(ctx context.Context, folder string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	keys, err := l.children(folder)
	if err != nil {
		return err
	}
	for _, key := range keys {
		isFolder := strings.HasSuffix(key, "/")
		switch {
		case isFolder && !l.query.Folders:
			if key > l.after || strings.HasPrefix(l.after, key) {
				err = l.walk(ctx, key)
			}
		case key <= l.after:
		case isFolder:
			l.page.Folders = append(l.page.Folders, key)
		default:
			err = l.addObject(key)
		}
		if err != nil || l.page.Next != "" {
			return err
		}
		if len(l.page.Objects)+len(l.page.Folders) == pageSize {
			l.page.Next = key
			return nil
		}
	}
	return nil
}

// children returns the keys in a folder that match the prefix. Folders end in
// a slash, which makes them sort as the keys within them do.
func (l *listing) children(folder string) ([]string, error) {
	entries, err := fs.ReadDir(l.files, path.Clean(folder))
	if err != nil && !absent(err) {
		return nil, withKind(err)
	}
	var keys []string
	for _, entry := range entries {
		key := folder + entry.Name()
		if entry.IsDir() {
			key += "/"
		}
		if strings.HasPrefix(key, l.query.Prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

func (l *listing) addObject(key string) error {
	info, err := fs.Stat(l.files, key)
	switch {
	case absent(err): // deleted since the folder was read
	case err != nil:
		return withKind(err)
	case info.Mode().IsRegular():
		l.page.Objects = append(l.page.Objects, remotereader.Object{Key: key, Size: info.Size()})
	}
	return nil
}
