package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ktier/ktier/internal/testing/embedded"
)

func TestCheckpointIsSavedOnTheDiskThatFilled(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=256k"); err != nil {
		t.Skipf("a small disk cannot be mounted: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	w := newWorld(t, embedded.Options{}, 1, 10)
	output, checkpoint := filepath.Join(disk, "output"), filepath.Join(disk, "checkpoint")
	cmd := w.consume.with("--until", "end", "--checkpoint", checkpoint)

	full := cmd.appendTo(t, output, "unlimited").want(1, "no space left")
	if lines := int64(strings.Count(full.stdout, "\n")); lines < 200 || savedFrom(checkpoint) != lines {
		t.Errorf("the checkpoint is at %d, after %d records", savedFrom(checkpoint), lines)
	}
	must(t, syscall.Mount("tmpfs", disk, "tmpfs", syscall.MS_REMOUNT, "size=8m"))
	wantOffsets(t, parse(cmd.appendTo(t, output, "unlimited").want(0))[0], 0, 1020)
	if files, _ := os.ReadDir(disk); len(files) != 2 {
		t.Errorf("the runs left %v", files)
	}
}
