package remotereader

import (
	"errors"

	"github.com/ktier/ktier/internal/logdata"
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
	ErrCorrupt = logdata.ErrCorrupt

	// ErrUnsupported means that the segment is in a form that this reader
	// cannot open: an unknown format, a missing key, a size past a limit.
	ErrUnsupported = logdata.ErrUnsupported
)
