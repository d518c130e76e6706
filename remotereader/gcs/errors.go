package gcs

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

func refusalOf(err error) (httpstore.Refusal, bool) {
	reply, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return httpstore.Refusal{}, false
	}
	return httpstore.ParseRefusal(reply.Code, []byte(reply.Body)), true
}

func translate(err error) error {
	if refusal, ok := tokenRefusalOf(err); ok {
		kind := remotereader.ErrDenied
		if refusal.Status >= 500 || refusal.Status == http.StatusTooManyRequests {
			kind = remotereader.ErrUnavailable
		}
		return fmt.Errorf("get credentials: %w", refusal.ErrAs(kind))
	}
	refusal, refused := refusalOf(err)
	switch {
	case errors.Is(err, storage.ErrBucketNotExist):
		return fmt.Errorf("%w: no such bucket", remotereader.ErrMissing)
	case errors.Is(err, storage.ErrObjectNotExist):
		return fmt.Errorf("%w: no such object or bucket", remotereader.ErrMissing)
	case refused && refusal.Status == http.StatusServiceUnavailable: // how GCS sheds load
		return refusal.ErrAs(remotereader.ErrThrottled)
	case refused:
		return refusal.Err()
	case strings.Contains(err.Error(), "partial request not satisfied"): // the SDK has no type for it
		return httpstore.ErrRangeIgnored
	}
	return httpstore.NetworkError(err)
}

// Google's auth libraries have no common type for a refusal by the service that
// issues tokens, and for workload identity none at all.
var (
	tokenStatus = regexp.MustCompile(`(?:credentials: status code|cannot fetch token:) (\d{3})`)
	oauthCode   = regexp.MustCompile(`"error": ?"(\w+)"`)
)

func tokenRefusalOf(err error) (refusal httpstore.Refusal, ok bool) {
	if e, ok := errors.AsType[*auth.Error](err); ok && e.Response != nil {
		refusal.Status, refusal.Detail = e.Response.StatusCode, string(e.Body)
	} else if match := tokenStatus.FindStringSubmatch(err.Error()); match != nil {
		refusal.Status, _ = strconv.Atoi(match[1])
		refusal.Detail = err.Error()
	}
	if match := oauthCode.FindStringSubmatch(refusal.Detail); match != nil {
		refusal.Code = match[1]
	}
	return refusal, refusal.Status != 0
}
