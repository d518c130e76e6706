package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

type boundKind int

const (
	unset boundKind = iota
	atStart
	atEnd
	atOffset
	atTime
)

// A bound is the value of --from or --until.
type bound struct {
	kind boundKind
	at   int64 // an offset, or milliseconds
	text string
}

var (
	timeLayouts = []string{
		time.DateOnly, "2006-01-02 15:04", time.DateTime,
		"2006-01-02 15:04Z07:00", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z0700",
		"2006-01-02 15:04 Z07:00", "2006-01-02 15:04:05 Z07:00", "2006-01-02 15:04:05 Z0700",
	}
	ambiguousDate = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d\d`)
	daysAgo       = regexp.MustCompile(`^-(\d{1,5})d$`)
)

func parseBound(text string, now time.Time) (bound, error) {
	word := strings.ToLower(text)
	when := func(t time.Time) (bound, error) { return bound{atTime, max(t.UnixMilli(), 0), text}, nil }
	switch word {
	case "start", "earliest":
		return bound{atStart, 0, text}, nil
	case "end", "latest":
		return bound{atEnd, 0, text}, nil
	}
	if n, err := strconv.ParseUint(word, 10, 62); err == nil {
		return bound{atOffset, int64(n), text}, nil
	}
	if d, err := time.ParseDuration(word); err == nil && d < 0 {
		return when(now.Add(d))
	}
	if m := daysAgo.FindStringSubmatch(word); m != nil {
		days, _ := strconv.Atoi(m[1])
		return when(now.UTC().AddDate(0, 0, -days))
	}
	stamp := strings.ToUpper(strings.Replace(strings.TrimSuffix(word, " utc"), "t", " ", 1))
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, stamp); err == nil {
			return when(t)
		}
	}
	if ambiguousDate.MatchString(word) {
		return bound{}, errors.New("the order of day and month is ambiguous: write the year first, as in 2026-01-02")
	}
	return bound{}, errors.New(`want start, end, an offset, a time such as 2026-01-02, "2026-01-02 15:04" or ` +
		"2026-01-02T15:04:05+01:00, or a time ago such as -24h or -7d")
}

func (b bound) offset() kgo.Offset {
	switch b.kind {
	case atEnd:
		return kgo.NewOffset().AtEnd()
	case atOffset:
		return kgo.NewOffset().At(b.at)
	case atTime:
		return kgo.NewOffset().AfterMilli(b.at)
	}
	return kgo.NewOffset().AtStart()
}

// asTime returns the time that an offset's digits would be, as a date or as
// seconds or milliseconds since 1970, if that is in this century.
func (b bound) asTime() (time.Time, bool) {
	date, _ := time.Parse("20060102", b.text)
	for _, t := range []time.Time{date, time.Unix(b.at, 0).UTC(), time.UnixMilli(b.at).UTC()} {
		if b.kind == atOffset && t.Year() >= 2000 && t.Year() < 2100 {
			return t, true
		}
	}
	return time.Time{}, false
}

const stampLayout = "2006-01-02T15:04:05.999Z07:00"

// A span is --from and --until.
type span struct{ from, until bound }

func (s *span) register(cmd *cobra.Command, untilDefault string) {
	now := time.Now()
	parse := func(text string) (bound, error) { return parseBound(text, now) }
	cmd.Flags().Var(parsed(&s.from, "place", "start", parse), "from",
		`where to begin: start, end, an offset, or a time (2026-01-02, "2026-01-02 15:04", RFC 3339, -24h); UTC unless it has a zone`)
	cmd.Flags().Var(parsed(&s.until, "place", untilDefault, parse), "until",
		"stop before this, given as for --from; end is the end at start-up")
	suggest(cmd, "from", "start", "end")
	suggest(cmd, "until", "end")
}

func (s span) validate() error {
	if s.from.kind == s.until.kind && s.from.at > s.until.at || s.from.kind == atEnd && s.until.kind == atStart {
		return fmt.Errorf("--from %s is after --until %s", s.from.text, s.until.text)
	}
	return nil
}

func (s span) each(fn func(flag string, b bound)) {
	fn("--from", s.from)
	fn("--until", s.until)
}

// explain says how times were read.
func (s span) explain(log *console) {
	s.each(func(flag string, b bound) {
		if b.kind == atTime {
			log.printf("%s %s was read as %s", flag, b.text, time.UnixMilli(b.at).UTC().Format(stampLayout))
		}
	})
}

// doubt warns of an offset that was probably meant as a time. end is the highest
// of the partitions' ends.
func (s span) doubt(log *console, end int64) {
	s.each(func(flag string, b bound) {
		if t, ok := b.asTime(); ok && b.at/2 > end {
			log.printf("warning: %s %s is read as an offset, as every bare number is, and is far past the end; for a time, write %s",
				flag, b.text, t.Format(stampLayout))
		}
	})
}
