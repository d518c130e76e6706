package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

func TestBarShowsOnATerminal(t *testing.T) {
	t.Parallel()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer screen.Close()
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)

	w := newWorld(t, embedded.Options{}, 1, 4)
	cmd := exec.CommandContext(polltest.Context(t), binary, w.consume.args...)
	cmd.Env, cmd.Stderr = append(cmd.Environ(), "AWS_EC2_METADATA_DISABLED=true"), terminal
	must(t, cmd.Start())
	must(t, terminal.Close())
	var shown polltest.Buffer
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(&shown, screen) // it ends in an error, as the command exits
	}()
	polltest.Eventually(t, "the bar", func() bool { return strings.Contains(shown.String(), "95% from storage") })
	must(t, cmd.Process.Signal(os.Interrupt))
	must(t, cmd.Wait())
	if <-copied; !strings.Contains(shown.String(), "% |") || !strings.Contains(shown.String(), "read 420 records") {
		t.Errorf("the terminal shows %q", shown.String())
	}
}
