package file_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
)

func TestKeysStayInside(t *testing.T) {
	parent := t.TempDir()
	dir, outside := filepath.Join(parent, "bucket"), filepath.Join(parent, "outside")
	if err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "folder"), 0o700),
		os.WriteFile(outside, []byte("outside"), 0o600),
		os.WriteFile(filepath.Join(dir, "folder", "a"), []byte("inside"), 0o600),
		os.Symlink("a", filepath.Join(dir, "folder", "b")),
		os.Symlink("../outside", filepath.Join(dir, "escape")),
	); err != nil {
		t.Fatal(err)
	}
	store := file.New(dir)
	bucket := remotereader.NewBucket(store, remotereader.RetryPolicy{})

	for key, want := range map[string]error{
		"folder/b":   nil,
		"../outside": remotereader.ErrMissing,
		outside:      remotereader.ErrMissing,
		"folder":     remotereader.ErrMissing,
		"":           remotereader.ErrMissing,
		"escape":     remotereader.ErrDenied,
	} {
		if got, err := bucket.ReadAll(t.Context(), key, 100); !errors.Is(err, want) {
			t.Errorf("read %q: got %q and %v, want %v", key, got, err, want)
		}
	}
	for prefix, want := range map[string][]remotereader.Object{
		"../":       nil,
		"/":         nil,
		"folder/a/": nil,
		"fo":        {{Key: "folder/a", Size: 6}, {Key: "folder/b", Size: 6}},
	} {
		if page, err := store.List(t.Context(), remotereader.ListQuery{Prefix: prefix}); err != nil || !slices.Equal(page.Objects, want) {
			t.Errorf("list %q: got %v and %v, want %v", prefix, page.Objects, err, want)
		}
	}
}

func TestMissingFolder(t *testing.T) {
	store := file.New(filepath.Join(t.TempDir(), "absent"))
	if _, err := store.List(t.Context(), remotereader.ListQuery{}); !errors.Is(err, remotereader.ErrMissing) {
		t.Errorf("got %v, want ErrMissing", err)
	}
}
