package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// reportFlags are those of a subcommand that prints a report on one topic.
type reportFlags struct {
	sourceFlags
	format string
}

// attach gives cmd the flags, and has it call run if they and validate pass.
func (r *reportFlags) attach(cmd *cobra.Command, validate func() error, run func(*cobra.Command, *source) error) {
	r.register(cmd)
	cmd.Flags().Var(parsed(&r.format, "name", "text", oneOf("text", "json")), "format", "text or json")
	suggest(cmd, "format", "text", "json")
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(r.validate(cmd), validate()); err != nil {
			return err
		}
		if r.topic == "" {
			return errors.New("give --topic")
		}
		src, err := r.open(cmd.Context(), consoleOf(cmd))
		if err != nil {
			return failed(err)
		}
		defer src.close()
		return failed(run(cmd, src))
	}
}

// printReport writes a report as JSON, or through text, whose tabs make columns.
func printReport[T any](cmd *cobra.Command, format string, report T, text func(io.Writer, T)) error {
	if format == "json" {
		return printJSON(cmd, report)
	}
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	text(w, report)
	return w.Flush()
}

func printJSON[T any](cmd *cobra.Command, value T) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// offsetRun writes [from, until) by its first and last offsets.
func offsetRun(from, until int64) string {
	if from >= until {
		return "-"
	}
	return fmt.Sprintf("%d-%d", from, until-1)
}
