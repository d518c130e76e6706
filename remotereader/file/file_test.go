package file_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
	if _, err := store.List(t.Context(), remotereader.ListQuery{}); !errors.Is(err, remotereader.ErrMissing) || !errors.Is(err, remotereader.ErrNoBucket) {
		t.Errorf("got %v, want ErrMissing and ErrNoBucket", err)
	}
}

func TestLinksToOtherVolumes(t *testing.T) {
	dir, volume := t.TempDir(), t.TempDir()
	if err := errors.Join(
		os.WriteFile(filepath.Join(volume, "log"), []byte("records"), 0o600),
		os.Symlink(volume, filepath.Join(volume, "loop")),
		os.Symlink(volume, filepath.Join(dir, "t")),
		os.Symlink(filepath.Join(volume, "log"), filepath.Join(dir, "t-file")),
		os.Symlink(filepath.Join("..", filepath.Base(volume)), filepath.Join(dir, "t-relative")),
		os.Symlink(filepath.Join(volume, "unmounted"), filepath.Join(dir, "u")),
	); err != nil {
		t.Fatal(err)
	}
	store := file.New(dir)
	page, err := store.List(t.Context(), remotereader.ListQuery{Prefix: "t"})
	want := []remotereader.Object{{Key: "t-file", Size: 7}, {Key: "t-relative/log", Size: 7}, {Key: "t/log", Size: 7}}
	if err != nil || !slices.Equal(page.Objects, want) {
		t.Errorf("listed %v and %v, want %v", page.Objects, err, want)
	}
	for _, object := range want {
		if got, err := remotereader.NewBucket(store, remotereader.RetryPolicy{}).ReadAll(t.Context(), object.Key, 100); string(got) != "records" {
			t.Errorf("read %s: got %q and %v", object.Key, got, err)
		}
	}
	page, err = store.List(t.Context(), remotereader.ListQuery{Prefix: "t", Folders: true})
	if err != nil || !slices.Equal(page.Folders, []string{"t-relative/", "t/"}) {
		t.Errorf("listed the folders %q and %v", page.Folders, err)
	}

	for _, prefix := range []string{"", "u/", "u/0/"} {
		_, err := store.List(t.Context(), remotereader.ListQuery{Prefix: prefix, Folders: true})
		if !errors.Is(err, remotereader.ErrUnavailable) || !strings.Contains(err.Error(), "unmounted") {
			t.Errorf("list %q: got %v, want an error that names the link's target", prefix, err)
		}
	}
}

func TestReadGoesPastTheSizeAtOpening(t *testing.T) {
	dir := t.TempDir()
	name := filepath.Join(dir, "log")
	if err := os.WriteFile(name, []byte("01"), 0o600); err != nil {
		t.Fatal(err)
	}
	body, err := file.New(dir).ReadRange(t.Context(), "log", 1, 4)
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	if err := os.WriteFile(name, []byte("0123456"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(body); err != nil || string(got) != "1234" {
		t.Errorf("got %q and %v", got, err)
	}
}

// A file in /proc reports a size of 0, as one on NFS can that was just written.
func TestListingCorrectsAStaleSize(t *testing.T) {
	content, err := os.ReadFile("/proc/self/cmdline")
	if err != nil {
		t.Skip("there is no /proc")
	}
	page, err := file.New("/proc/self").List(t.Context(), remotereader.ListQuery{Prefix: "cmdline"})
	if want := []remotereader.Object{{Key: "cmdline", Size: int64(len(content))}}; err != nil || !slices.Equal(page.Objects, want) {
		t.Errorf("got %v and %v, want %v", page.Objects, err, want)
	}
}
