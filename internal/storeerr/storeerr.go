// Package storeerr has the causes of a store's errors that a preflight gives a
// fix of their own. Each comes together with one of remotereader's kinds.
package storeerr

import (
	"errors"
	"fmt"
)

// ErrNoBucket means that the bucket, container or folder itself does not exist.
var ErrNoBucket = errors.New("no such bucket")

// A RegionError means that an S3 endpoint refuses a bucket for its region.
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
