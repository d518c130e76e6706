package remotereader

import (
	"errors"
	"fmt"

	"github.com/ktier/ktier/internal/wire"
)

// The kinds of failure, to be tested with errors.Is. Stores and layouts wrap
// one of them around the cause. An error of no kind, even fs.ErrNotExist,
// counts as ErrUnavailable.
var (
	// ErrMissing means that the object or the bucket does not exist.
	ErrMissing = errors.New("not found")

	// ErrDenied means that the credentials are wrong or do not allow the read.
	// S3 also answers so for a missing key, if the caller may not list.
	ErrDenied = errors.New("access denied")

	// ErrExpired means that a token or signed URL has run out.
	ErrExpired = errors.New("credentials expired")

	// ErrThrottled means that the service asks for fewer requests.
	ErrThrottled = errors.New("throttled")

	// ErrArchived means that the object must be restored before it is read.
	ErrArchived = errors.New("archived")

	// ErrUnavailable covers network failures, stalls and server errors.
	ErrUnavailable = errors.New("storage unavailable")

	// ErrCorrupt means that stored bytes are damaged or contradict the
	// segment's metadata.
	ErrCorrupt = wire.ErrCorrupt

	// ErrUnsupported means that the segment is in a form that this reader
	// cannot open: an unknown format, a missing encryption key, a size past a limit.
	ErrUnsupported = wire.ErrUnsupported
)

// ErrNoBucket means that the bucket, container or folder itself does not exist. A
// store wraps it together with [ErrMissing].
var ErrNoBucket = errors.New("no such bucket")

// A RegionError means that an endpoint refuses a bucket for its region. A store
// wraps it together with one of the kinds of failure.
type RegionError struct {
	Bucket string
	Given  string // the region that the store was opened with
	Actual string // the region that the service named, if it did
}

func (e *RegionError) Error() string {
	switch e.Actual {
	case "":
		return fmt.Sprintf("the endpoint does not serve bucket %s in region %s, and names no other", e.Bucket, e.Given)
	case e.Given:
		return fmt.Sprintf("bucket %s is in region %s, but the endpoint is not", e.Bucket, e.Actual)
	}
	return fmt.Sprintf("bucket %s is in region %s, not %s, and the endpoint does not serve it there", e.Bucket, e.Actual, e.Given)
}

// A KeyError means that a segment is encrypted with a key that the layout was not
// given. It matches [ErrUnsupported].
type KeyError struct {
	KeyID string
	Err   error
}

func (e *KeyError) Error() string { return e.Err.Error() }

// Unwrap returns the cause and the kind.
func (e *KeyError) Unwrap() []error { return []error{e.Err, ErrUnsupported} }
