// Package file reads objects from a folder: a mounted bucket, a copy of one, or
// the tier of a broker that stores segments on a shared disk.
package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ktier/ktier/remotereader"
)

// A Store reads the files under one folder. A key is a path within it, with
// slashes. A key cannot name a path outside the folder, but symbolic links are
// followed wherever they lead, such as to another volume.
//
// A system call cannot be cancelled, so a hung network mount hangs the read.
type Store struct{ dir string }

// New returns a store over dir, which need not exist yet.
func New(dir string) *Store { return &Store{dir: cmp.Or(dir, ".")} }

// ReadRange implements [remotereader.Store].
func (s *Store) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	name, err := s.pathOf(key)
	if err != nil {
		return nil, fmt.Errorf("key is not a plain path within %s: %w", s.dir, remotereader.ErrMissing)
	}
	// Opening a named pipe would block.
	info, err := os.Stat(name)
	if err != nil {
		return nil, cmp.Or(s.checkFolder(), withKind(err))
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("not a regular file: %w", remotereader.ErrMissing)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, withKind(err)
	}
	// Only reading shows where the file ends: on NFS, info can have a stale size.
	return &stream{f, ctx, io.NewSectionReader(f, pos, n)}, nil
}

// pathOf fails for a key that is not a plain path within the folder.
func (s *Store) pathOf(key string) (string, error) {
	local, err := filepath.Localize(key)
	return s.dir + string(filepath.Separator) + local, err
}

// checkFolder fails if the store's folder is not there.
func (s *Store) checkFolder() error {
	info, err := os.Stat(s.dir)
	switch {
	case absent(err) || err == nil && !info.IsDir():
		return fmt.Errorf("%w: %w: %s is not a folder", remotereader.ErrMissing, remotereader.ErrNoBucket, s.dir)
	case err != nil:
		return withKind(err)
	}
	return nil
}

type stream struct {
	io.Closer
	ctx     context.Context
	section *io.SectionReader
}

func (s *stream) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.section.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = withKind(err)
	}
	return n, err
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG)
}

func withKind(err error) error {
	kind := remotereader.ErrUnavailable
	switch {
	case absent(err):
		kind = remotereader.ErrMissing
	case errors.Is(err, fs.ErrPermission):
		kind = remotereader.ErrDenied
	}
	return fmt.Errorf("%w: %w", kind, err)
}
