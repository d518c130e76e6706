package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
)

// A span is the flags that say which part of each partition to read.
type span struct {
	from, until bound
	stamped     [2]bound // each a time, or unset for an open side
	allowLoss   bool

	fromGiven bool
}

func (s *span) register(cmd *cobra.Command) {
	now, f := time.Now(), cmd.Flags()
	parse := func(text string) (bound, error) { return parseBound(text, now) }
	f.Var(parsed(&s.from, "place", "start", parse), "from",
		`where to begin: start, end, an offset, or a time (2026-01-02, "2026-01-02 15:04", RFC 3339, -24h); UTC unless it has a zone`)
	f.Var(parsed(&s.until, "place", "", parse), "until", "stop before this, given as for --from; end is the end at start-up")
	f.Var(parsed(&s.stamped, "A..B", "", func(text string) ([2]bound, error) { return parseWindow(text, now) }), "stamped",
		"only records stamped from time A up to time B, wherever they lie; either may be left out")
	f.BoolVar(&s.allowLoss, "allow-loss", false, "go on, with a warning, past records that were deleted before they were read")
	suggest(cmd, "from", "start", "end")
	suggest(cmd, "until", "end")
}

func parseWindow(text string, now time.Time) (window [2]bound, err error) {
	usage := errors.New("want two times, as in 2026-01-02..2026-01-03; either may be left out")
	sides := strings.Split(text, "..")
	if len(sides) != len(window) {
		return window, usage
	}
	for i, side := range sides {
		if side = strings.TrimSpace(side); side == "" {
			continue
		}
		if window[i], err = parseBound(side, now); err != nil {
			return window, fmt.Errorf("%s: %w", side, err)
		}
		if window[i].kind != atTime {
			return window, fmt.Errorf("%s is not a time: %w", side, usage)
		}
	}
	switch {
	case window == [2]bound{}:
		return window, usage
	case window[1].kind != unset && window[0].at > window[1].at:
		return window, fmt.Errorf("%s is after %s", window[0].text, window[1].text)
	}
	return window, nil
}

func (s *span) validate(cmd *cobra.Command) error {
	s.fromGiven = given(cmd, "from")
	now := time.Now()
	switch {
	case s.from.kind == s.until.kind && s.from.at > s.until.at || s.from.kind == atEnd && s.until.kind == atStart:
		return fmt.Errorf("--from %s is after --until %s", s.from.text, s.until.text)
	case s.until.time().After(now):
		return fmt.Errorf("--until %s is in the future, so the run would end before all of its records exist: "+
			"run it after %s, or give --until end for what there is now", s.until.text, s.until.canonical())
	case s.until.kind == unset && s.stamped[1].time().After(now):
		return fmt.Errorf("--stamped ends in the future, so the run would end before all of its records exist: "+
			"run it after %s, or add --until end for what there is now", s.stamped[1].canonical())
	}
	return nil
}

func (s *span) window() consumer.Window {
	return consumer.Window{From: s.stamped[0].time(), Until: s.stamped[1].time()}
}

// options give the end and the window. The start goes with the partitions.
func (s *span) options() []kgo.Opt {
	opts := []kgo.Opt{consumer.Stamped(s.window())}
	if s.until.kind != unset {
		opts = append(opts, consumer.Until(s.until.offset()))
	}
	return opts
}

// needsBoundsCheck reports whether the bounds could leave out records that they ask for,
// because of retention or of timestamps that are out of order.
func (s *span) needsBoundsCheck() bool {
	return s.from.kind == atOffset || s.from.kind == atTime || s.until.kind == atTime || !s.window().IsZero()
}

// acceptsTrimmedStart reports whether the user has said to begin wherever the log
// does, which matters for a --stamped window that starts before that.
func (s *span) acceptsTrimmedStart() bool { return s.fromGiven && s.from.kind == atStart }

// canonical describes the bounds for a checkpoint, which stores the text.
func (s *span) canonical(endsAnyway bool) string {
	until := s.until
	if until.kind == unset && (endsAnyway || !s.window().IsZero()) {
		until.kind = atEnd
	}
	text := "--from " + s.from.canonical()
	if until.kind != unset {
		text += " --until " + until.canonical()
	}
	if !s.window().IsZero() {
		text += " --stamped " + s.stamped[0].canonical() + ".." + s.stamped[1].canonical()
	}
	return text
}

// filterBoundsError takes an error from consumer's CheckBounds, NewPlan or Check. It
// returns nil if the flags accept the loss, and otherwise adds which flag would help.
func (s *span) filterBoundsError(err error) error {
	if refusal, ok := errors.AsType[*consumer.UntilError](err); ok && !refusal.Future {
		from := ""
		if s.from.kind == atTime {
			from = s.from.canonical()
		}
		return fmt.Errorf("%w; to read exactly the records of those times, give --stamped %s..%s instead", refusal, from, s.until.canonical())
	}
	lost, ok := errors.AsType[*consumer.LostError](err)
	switch {
	case !ok || !lost.AtStart:
		return err
	case s.allowLoss || s.acceptsTrimmedStart():
		return nil
	}
	return fmt.Errorf("%w; to read what is left, give --from start or --allow-loss", lost)
}

func (s *span) each(fn func(flag string, b bound)) {
	fn("--from", s.from)
	fn("--until", s.until)
	fn("--stamped", s.stamped[0])
	fn("--stamped", s.stamped[1])
}

// explain says how times were read.
func (s *span) explain(log *console) {
	s.each(func(flag string, b bound) {
		if b.kind == atTime {
			log.printf("%s %s was read as %s", flag, b.text, b.time().Format(stampLayout))
		}
	})
}

// warnOfTimeLikeOffsets warns of an offset that was probably meant as a time. end is the
// highest of the partitions' end offsets.
func (s *span) warnOfTimeLikeOffsets(log *console, end int64) {
	s.each(func(flag string, b bound) {
		if t, ok := b.asTime(); ok && b.at/2 > end {
			log.printf("warning: %s %s is read as an offset, as every bare number is, and is far past the end; for a time, write %s",
				flag, b.text, t.Format(stampLayout))
		}
	})
}
