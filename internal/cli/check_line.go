package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"
)

// runFlags are the flags of a subcommand that check can stand in for.
type runFlags interface {
	command() *cobra.Command
	validate(cmd *cobra.Command) error
	reading() *readFlags

	// wouldRead returns the options that tell consumer.Check what the run would read.
	wouldRead(ctx context.Context, r *run) ([]kgo.Opt, error)
}

// A commandLine is what check was given. check has no flags of its own. It borrows the
// names of each run's flags and records their values, and the run then parses them.
type commandLine struct {
	runs         []borrowed
	given        []givenFlag
	reportFormat string // empty for text
}

type borrowed struct {
	flags runFlags
	cmd   *cobra.Command
}

type givenFlag struct{ name, text string }

func (l *commandLine) register(check *cobra.Command) {
	check.Flags().SortFlags = false
	for i, flags := range []runFlags{new(consumeFlags), new(exportFlags), new(copyFlags)} {
		cmd := flags.command()
		l.runs, check.ValidArgs = append(l.runs, borrowed{flags, cmd}), append(check.ValidArgs, cmd.Name())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if check.Flags().Lookup(f.Name) != nil {
				return
			}
			recorder := *f
			recorder.Hidden = i > 0 // their own help has them
			recorder.Value = &recordedValue{Value: f.Value, set: func(text string) { l.record(f.Name, text) }}
			check.Flags().AddFlag(&recorder)
			if complete, ok := cmd.GetFlagCompletionFunc(f.Name); ok && f.Name != "format" {
				_ = check.RegisterFlagCompletionFunc(f.Name, complete) // the flag exists
			}
		})
	}
	check.Flag("format").Usage = "text or json, for the report; any other `name` is the run's own format"
	suggest(check, "format", reportFormats...)
}

// A recordedValue shows as the flag that it borrows from, and leaves that unset.
type recordedValue struct {
	pflag.Value
	set func(text string)
}

func (v *recordedValue) Set(text string) error {
	v.set(text)
	return nil
}

func (l *commandLine) record(name, text string) {
	if name == "format" {
		if l.reportFormat, _ = oneOf(reportFormats...)(strings.TrimSpace(text)); l.reportFormat != "" {
			return
		}
	}
	l.given = append(l.given, givenFlag{name, text})
}

// parse hands the flags to the named run or, with no name, to the one that they are of.
func (l *commandLine) parse(name string) (runFlags, error) {
	for _, f := range l.given {
		if owner := l.runs[slices.IndexFunc(l.runs, func(b borrowed) bool { return b.cmd.Flag(f.name) != nil })]; owner != l.runs[0] {
			name = cmp.Or(name, owner.cmd.Name())
		}
	}
	run := l.runs[max(slices.IndexFunc(l.runs, func(b borrowed) bool { return b.cmd.Name() == name }), 0)]
	for _, f := range l.given {
		if run.cmd.Flag(f.name) == nil {
			return nil, fmt.Errorf("%s has no --%s", run.cmd.Name(), f.name)
		}
		if err := run.cmd.Flags().Set(f.name, f.text); err != nil {
			return nil, err
		}
	}
	return run.flags, run.flags.validate(run.cmd)
}
