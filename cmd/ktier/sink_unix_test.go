//go:build unix

package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// ledgers are the two ways to keep progress.
func ledgers(t *testing.T) map[string][]string {
	return map[string][]string{"checkpoint": {"--checkpoint", writeFile(t, "")}, "group": {"--group", "g"}}
}

// appendTo runs the command with its output at the end of a file, which can grow to
// so many blocks of 512 bytes.
func (c command) appendTo(t *testing.T, path, blocks string) result {
	p := c.withEnv("OUT="+path).prepare(t, "sh", "-c", "ulimit -f "+blocks+`; exec "$0" "$@" >> "$OUT"`, binary)
	_ = p.cmd.Run() // the status says it all
	output, err := os.ReadFile(path)
	must(t, err)
	return result{t, p.cmd.ProcessState.ExitCode(), string(output), p.stderr.String()}
}

func TestProgressRefusesAPipeOrSocket(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 1)
	for _, flags := range ledgers(t) {
		cmd := w.source.with("--topic", "events", "--until", "end").with(flags...)
		if r := cmd.run(t).want(2, "--trust-pipe"); r.stdout != "" {
			t.Errorf("%v printed %d bytes", flags, len(r.stdout))
		}
		ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		must(t, err)
		ours, theirs := os.NewFile(uintptr(ends[0]), "ours"), os.NewFile(uintptr(ends[1]), "theirs")
		p := cmd.prepare(t, binary)
		p.cmd.Stdout = theirs
		if err := p.cmd.Run(); err == nil || !strings.Contains(p.stderr.String(), "--trust-pipe") {
			t.Errorf("%v to a socket: %v: %s", flags, err, p.stderr.String())
		}
		ours.Close()
		theirs.Close()
		cmd.with("--format", "none").run(t).want(0, "read 120 records")
	}
}

func TestFullDiskLeavesWholeRecordsAndNoRepeat(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 2, 15)
	for name, flags := range ledgers(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd, path := w.source.with("--topic", "events", "--format", "json", "--until", "end").with(flags...), writeFile(t, "")
			for _, blocks := range []string{"2", "777", "3001"} {
				parse(cmd.appendTo(t, path, blocks).want(1, "writing the records", "file too large"))
			}
			got := parse(cmd.appendTo(t, path, "unlimited").want(0))
			wantOffsets(t, got[0], 0, 1520)
			wantOffsets(t, got[1], 0, 1520)
		})
	}
}

// The pipe is not read until the command has exited, so its write is blocked.
func TestSignalEndsABlockedWrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 1, 30)
	for name, flags := range ledgers(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := w.consume.with("--until", "end", "--memory", "256MiB").with(flags...)
			r, pipe, err := os.Pipe()
			must(t, err)
			defer r.Close()
			p := cmd.prepare(t, binary)
			p.cmd.Stdout = pipe
			must(t, p.cmd.Start())
			must(t, pipe.Close())
			reader := bufio.NewReader(r)
			_, err = reader.Peek(1)
			must(t, err)
			_ = p.signal(syscall.SIGTERM).cmd.Wait()
			output, err := io.ReadAll(reader)
			must(t, err)
			stopped := result{t, p.cmd.ProcessState.ExitCode(), string(output), p.stderr.String()}.want(1, "interrupted before the end")
			wantOffsets(t, parse(stopped, cmd.run(t).want(0))[0], 0, 3020)
		})
	}
}

func TestBlockedMemberCommitsAndRebalances(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.Options{}, 2, 20)
	cmd := w.consume.with("--group", "g", "--until", "end", "--memory", "256MiB")
	blocked := cmd.start(t)
	blocked.read(1)
	joiner := cmd.start(t)
	joiner.read(1) // so the first has given up a partition, with its pipe full
	// The lines in both pipes may all be of one partition, and it may be either.
	polltest.Eventually(t, "a commit of what has been written", func() bool { return w.committedIn("g", 0) > 0 || w.committedIn("g", 1) > 0 })

	done := make(chan result)
	go func() { done <- joiner.wait() }()
	first, second := blocked.wait().want(0), (<-done).want(0)
	for partition := range int32(2) {
		wantOffsets(t, append(parse(first)[partition], parse(second)[partition]...), 0, 2020)
	}
}
