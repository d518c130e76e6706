package cli

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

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

	ago time.Duration // if the time was given relative to now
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
	when := func(t time.Time, ago time.Duration) (bound, error) {
		return bound{kind: atTime, at: max(t.UnixMilli(), 0), text: text, ago: ago}, nil
	}
	switch word {
	case "start", "earliest":
		return bound{kind: atStart, text: text}, nil
	case "end", "latest":
		return bound{kind: atEnd, text: text}, nil
	}
	if n, err := strconv.ParseUint(word, 10, 62); err == nil {
		return bound{kind: atOffset, at: int64(n), text: text}, nil
	}
	if d, err := time.ParseDuration(word); err == nil && d < 0 {
		return when(now.Add(d), -d)
	}
	if m := daysAgo.FindStringSubmatch(word); m != nil {
		days, _ := strconv.Atoi(m[1])
		return when(now.UTC().AddDate(0, 0, -days), time.Duration(days)*24*time.Hour)
	}
	stamp := strings.ToUpper(strings.Replace(strings.TrimSuffix(word, " utc"), "t", " ", 1))
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, stamp); err == nil {
			return when(t, 0)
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

// time returns the bound's time, or the zero one if it is not a time.
func (b bound) time() time.Time {
	if b.kind != atTime {
		return time.Time{}
	}
	return time.UnixMilli(b.at).UTC()
}

// canonical is the same for all spellings of a bound, on any day. Checkpoints
// store it, so it must not change.
func (b bound) canonical() string {
	switch {
	case b.kind == atStart:
		return "start"
	case b.kind == atEnd:
		return "end"
	case b.kind == atOffset:
		return strconv.FormatInt(b.at, 10)
	case b.kind == atTime && b.ago > 0:
		return (-b.ago).String()
	case b.kind == atTime:
		return b.time().Format(stampLayout)
	}
	return ""
}
