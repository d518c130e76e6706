package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/polltest"
)

// binary is the built command, which every test here runs as a user would.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "ktier")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "ktier")
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building the command: %v\n%s", err, output))
	}
	m.Run()
}

// A command is a command line, with additions to the environment.
type command struct{ args, env []string }

func ktier(args ...string) command { return command{args: args} }

func (c command) with(args ...string) command { return command{slices.Concat(c.args, args), c.env} }

func (c command) withEnv(env ...string) command { return command{c.args, slices.Concat(c.env, env)} }

// as changes the subcommand from consume.
func (c command) as(name string) command {
	flags := slices.DeleteFunc(slices.Clone(c.args[1:]), func(arg string) bool { return arg == "--trust-pipe" })
	return command{slices.Concat([]string{name}, flags), c.env}
}

// A process is a running command. It blocks once its output is a pipe's worth
// ahead of the test's reading.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	pipe   io.ReadCloser
	reader *bufio.Reader
	stdout polltest.Buffer
	stderr polltest.Buffer
}

// prepare puts the command's arguments after a program's.
func (c command) prepare(t *testing.T, program ...string) *process {
	p := &process{t: t, cmd: exec.CommandContext(polltest.Context(t), program[0], slices.Concat(program[1:], c.args)...)}
	p.cmd.Env = slices.Concat(os.Environ(), []string{"AWS_EC2_METADATA_DISABLED=true", "GORACE=atexit_sleep_ms=0 halt_on_error=1"}, c.env)
	p.cmd.Stderr = &p.stderr
	return p
}

func (c command) start(t *testing.T) *process {
	t.Helper()
	p := c.prepare(t, binary)
	var err error
	p.pipe, err = p.cmd.StdoutPipe()
	must(t, err)
	p.reader = bufio.NewReader(p.pipe)
	must(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() }) // the test's context has killed it
	return p
}

func (c command) run(t *testing.T) result {
	t.Helper()
	return c.start(t).wait()
}

// next reads a line, and reports whether there was a whole one.
func (p *process) next() bool {
	line, err := p.reader.ReadBytes('\n')
	if err == nil {
		_, _ = p.stdout.Write(line)
	}
	return err == nil
}

func (p *process) read(lines int) {
	p.t.Helper()
	for range lines {
		if !p.next() {
			p.t.Fatalf("the output ended early: %s", p.stderr.String())
		}
	}
}

// says waits until standard error has a phrase.
func (p *process) says(phrase string) *process {
	p.t.Helper()
	polltest.Eventually(p.t, "the command says "+phrase, func() bool { return strings.Contains(p.stderr.String(), phrase) })
	return p
}

func (p *process) signal(s os.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(s))
	return p
}

func (p *process) wait() result {
	for p.next() {
	}
	_ = p.cmd.Wait() // the status says it all
	return result{p.t, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

type result struct {
	t              *testing.T
	status         int // -1 if a signal killed it
	stdout, stderr string
}

// want checks the exit status, and that standard error has each phrase.
func (r result) want(status int, phrases ...string) result {
	r.t.Helper()
	if r.status != status || strings.Contains(r.stderr, "goroutine ") {
		r.t.Fatalf("exit status %d, want %d:\n%s", r.status, status, r.stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.stderr, phrase) {
			r.t.Fatalf("standard error lacks %q:\n%s", phrase, r.stderr)
		}
	}
	return r
}

// parse reads the JSON output of runs, one after the other.
func parse(results ...result) polltest.Records {
	all := make(polltest.Records)
	for _, r := range results {
		r.t.Helper()
		records, err := corpus.ParseJSON([]byte(r.stdout))
		must(r.t, err)
		for _, record := range records {
			all[record.Partition] = append(all[record.Partition], record)
		}
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
