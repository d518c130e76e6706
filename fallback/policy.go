// Package fallback controls whether a consumer reads tiered data through the brokers when
// object storage fails. Give a [Policy] to consumer.Fallback. A [Reason] says how storage
// failed, and appears in the consumer's errors, its stats and its reports of a change of
// source.
package fallback

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ktier/ktier/internal/units"
)

// A Policy says how much tiered data may be read through the brokers. The zero
// value is [Auto].
type Policy struct {
	off  bool
	rate int64
}

// Auto falls back to the brokers, at whatever speed they serve. Until storage has
// served the client once it is held to 20 MiB/s, so that a wrong prefix, key or
// credential does not send a whole backfill through them at full speed.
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

// Allowed reports whether the policy ever falls back.
func (p Policy) Allowed() bool { return !p.off }

// Rate returns the limit in bytes a second, or 0 if there is none.
func (p Policy) Rate() int64 { return p.rate }

// String returns the form that [Policy.UnmarshalText] reads.
func (p Policy) String() string {
	switch {
	case p.off:
		return "off"
	case p.rate > 0:
		return fmt.Sprintf("%dB/s", p.rate)
	}
	return "auto"
}

// MarshalText returns the policy's String.
func (p Policy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads "auto", "off", or a rate such as "20MiB/s".
func (p *Policy) UnmarshalText(text []byte) error {
	switch word := strings.TrimSpace(string(text)); strings.ToLower(word) {
	case "auto":
		*p = Auto()
	case "off":
		*p = Off()
	default:
		rate, err := units.Rate(word)
		if err != nil {
			return errors.New("want auto, off, or bytes a second, such as 20MiB/s")
		}
		*p = Limit(rate)
	}
	return nil
}
