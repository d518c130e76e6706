package file

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/ktier/ktier/remotereader"
)

const (
	pageSize = 1000

	// An NFS client can remember the size that a file had while it was being
	// written, by default for a minute. A size is checked if it is younger than
	// this, which leaves room for longer settings and for clocks that differ.
	settledAge = time.Hour
)

// List implements [remotereader.ObjectLister]. It follows symbolic links to files
// and folders. A link that leads nowhere is an error, since its target may be a
// volume that is not mounted.
func (s *Store) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	if err := s.checkFolder(); err != nil {
		return remotereader.ListPage{}, err
	}
	l := listing{files: os.DirFS(s.dir), query: query, after: max(query.After, query.Token)}
	l.page.InOrder = true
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
		info, err := l.stat(path.Clean(key))
		isFolder := strings.HasSuffix(key, "/")
		switch {
		case info == nil || info.IsDir() != isFolder:
		case isFolder && l.query.Folders:
			l.page.Folders = append(l.page.Folders, key)
		case isFolder && !l.isAncestor(info, folder):
			err = l.walk(ctx, key)
		case info.Mode().IsRegular():
			l.page.Objects = append(l.page.Objects, remotereader.Object{Key: key, Size: l.size(key, info)})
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

// children returns the keys in a folder that the page may need. Folders end in a
// slash, which makes them sort as the keys within them do. A symbolic link is
// returned in both forms, so that only those on the page need be followed.
func (l *listing) children(folder string) ([]string, error) {
	entries, err := fs.ReadDir(l.files, path.Clean(folder))
	if absent(err) {
		return nil, l.checkLinks(path.Clean(folder))
	} else if err != nil {
		return nil, withKind(err)
	}
	var keys []string
	for _, entry := range entries {
		key := folder + entry.Name()
		if !strings.HasPrefix(key, l.query.Prefix) {
			continue
		}
		if !entry.IsDir() && key > l.after {
			keys = append(keys, key)
		}
		if entry.IsDir() || entry.Type()&fs.ModeSymlink != 0 {
			if key += "/"; key > l.after || !l.query.Folders && strings.HasPrefix(l.after, key) {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys, nil
}

// stat follows links. It returns nothing for an entry that has been deleted since
// its folder was read.
func (l *listing) stat(name string) (fs.FileInfo, error) {
	info, err := fs.Stat(l.files, name)
	if absent(err) {
		return nil, l.checkLinks(name)
	} else if err != nil {
		return nil, withKind(err)
	}
	return info, nil
}

// checkLinks fails if a path is absent because a link on it leads nowhere.
func (l *listing) checkLinks(name string) error {
	for ; name != "."; name = path.Dir(name) {
		if _, err := fs.Stat(l.files, name); !absent(err) {
			return nil
		}
		if target, err := fs.ReadLink(l.files, name); err == nil {
			return fmt.Errorf("%w: %s is a link to %s, which does not exist", remotereader.ErrUnavailable, name, target)
		}
	}
	return nil
}

// isAncestor reports whether target is folder or one above it. Following a link
// to one of those would never end.
func (l *listing) isAncestor(target fs.FileInfo, folder string) bool {
	for name := path.Clean(folder); ; name = path.Dir(name) {
		if info, err := fs.Stat(l.files, name); err == nil && os.SameFile(info, target) {
			return true
		}
		if name == "." {
			return false
		}
	}
}

// size corrects the size of a recent file by reading on from there. A layout
// takes a log to end at its listed size.
func (l *listing) size(key string, info fs.FileInfo) int64 {
	if time.Since(info.ModTime()) > settledAge {
		return info.Size()
	}
	// Opening makes NFS ask the server. If that fails, so will a read of the object.
	f, err := l.files.Open(key)
	if err != nil {
		return info.Size()
	}
	defer f.Close()
	if opened, err := f.Stat(); err == nil {
		info = opened
	}
	var more int64
	if file, ok := f.(io.ReaderAt); ok {
		more, _ = io.Copy(io.Discard, io.NewSectionReader(file, info.Size(), math.MaxInt64-info.Size()))
	}
	return info.Size() + more
}
