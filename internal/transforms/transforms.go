// Package transforms tells ktier's own code about a segment's compression and
// encryption, which the layouts' public interface hides.
package transforms

import "context"

// A Set is what a plugin did to a segment's bytes.
type Set struct {
	Zstd bool `json:"zstd"`

	// KeyID names the RSA key, if the segment is encrypted.
	KeyID string `json:"key_id,omitempty"`
}

type key struct{}

// Into returns a context for opening or describing one segment, which fills in *to.
func Into(ctx context.Context, to *Set) context.Context { return context.WithValue(ctx, key{}, to) }

// Tell is for a layout to call once it knows.
func Tell(ctx context.Context, s Set) {
	if to, ok := ctx.Value(key{}).(*Set); ok {
		*to = s
	}
}

// An InPlaceReader is a SegmentReader that saves a second buffer for each read
// in flight if it may download into the caller's.
type InPlaceReader interface {
	// ReadLogInPlace is ReadLog, but may write to all of p's capacity, and
	// returns the part of that which holds the len(p) bytes.
	ReadLogInPlace(ctx context.Context, p []byte, pos int64) ([]byte, error)
}
