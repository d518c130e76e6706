// Package fallback decides what a partition does when object storage fails it:
// try again, read from the broker, or report the error. It does no I/O and
// reads no clock.
package fallback

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Policy says how much tiered data may be read through the brokers. The zero
// value is [Auto].
type Policy struct {
	off  bool
	rate int64
}

// Auto falls back to the brokers, at whatever speed they serve.
func Auto() Policy { return Policy{} }

// Off never asks a broker for data that storage failed to give. The failure is
// reported, and storage is tried again.
func Off() Policy { return Policy{off: true} }

// Limit falls back at no more than bytesPerSecond, over all partitions of the
// client. A rate of zero or less is [Off].
func Limit(bytesPerSecond int64) Policy {
	if bytesPerSecond <= 0 {
		return Off()
	}
	return Policy{rate: bytesPerSecond}
}

// Parse reads "auto", "off", or a rate such as "20MiB/s".
func Parse(text string) (Policy, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	switch word {
	case "auto":
		return Auto(), nil
	case "off":
		return Off(), nil
	}
	rate, err := humanize.ParseBytes(strings.TrimSuffix(word, "/s"))
	if err != nil || rate > math.MaxInt64 {
		return Policy{}, fmt.Errorf("%q is not auto, off, or a rate such as 20MiB/s", text)
	}
	return Limit(int64(rate)), nil
}

// Allowed reports whether the policy ever falls back.
func (p Policy) Allowed() bool { return !p.off }

// Rate returns the limit in bytes a second, or 0 if there is none.
func (p Policy) Rate() int64 { return p.rate }

// String returns the form that [Parse] reads.
func (p Policy) String() string {
	switch {
	case p.off:
		return "off"
	case p.rate > 0:
		return fmt.Sprintf("%dB/s", p.rate)
	}
	return "auto"
}
