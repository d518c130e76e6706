// Package units reads sizes and rates as people type them.
package units

import (
	"errors"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
)

// largest keeps every size exact in a float64, which humanize reckons in.
const largest = 1 << 53

// bits matches the usual spelling of a link's speed, as in 100Mb/s.
var bits = regexp.MustCompile(`[KMGT]i?b/s$`)

// Size reads a number of bytes, with or without a unit.
func Size(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	// humanize drops commas, so that 1,5GB would be 15 GB.
	if err != nil || n > largest || strings.Contains(text, ",") {
		return 0, errors.New("want a size such as 256MiB or 1.5GB")
	}
	return int64(n), nil
}

// Rate reads bytes a second.
func Rate(text string) (int64, error) {
	n, err := Size(strings.TrimSuffix(strings.ToLower(text), "/s"))
	if err != nil || bits.MatchString(text) {
		return 0, errors.New("want bytes a second, not bits, such as 200MiB/s or 200MB/s")
	}
	return n, nil
}
