// Package file reads objects from a folder: a mounted bucket, a copy of one, or
// the tier of a broker that stores segments on a shared disk.
package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/ktier/ktier/remotereader"
)

// A Store reads the files under one folder. A key is a path within it, with
// slashes. Neither a key nor a symbolic link can lead out of the folder.
//
// A system call cannot be cancelled, so a hung network mount hangs the read.
type Store struct{ dir string }

// New returns a store over dir, which need not exist yet.
func New(dir string) *Store { return &Store{dir: dir} }

// ReadRange implements [remotereader.Store].
func (s *Store) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !fs.ValidPath(key) {
		return nil, fmt.Errorf("key is not a plain path within %s: %w", s.dir, remotereader.ErrMissing)
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return nil, withKind(err)
	}
	defer root.Close()

	// Opening a named pipe would block.
	info, err := root.Stat(key)
	if err != nil {
		return nil, withKind(err)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("not a regular file: %w", remotereader.ErrMissing)
	}
	f, err := root.Open(key)
	if err != nil {
		return nil, withKind(err)
	}
	return &stream{f, ctx, io.NewSectionReader(f, pos, min(n, max(0, info.Size()-pos)))}, nil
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
	_, fromSystem := errors.AsType[syscall.Errno](err)
	kind := remotereader.ErrUnavailable
	switch {
	case absent(err):
		kind = remotereader.ErrMissing
	case errors.Is(err, fs.ErrPermission), !fromSystem: // os.Root refuses an escape without an errno
		kind = remotereader.ErrDenied
	}
	return fmt.Errorf("%w: %w", kind, err)
}
