package azure

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
	"github.com/ktier/ktier/remotereader/internal/login"
)

// A sharedCredential fetches a token once for all the requests that wait for it.
// The SDK caches the token.
type sharedCredential struct {
	source  azcore.TokenCredential
	fetcher login.Fetcher[azcore.AccessToken]
	failure atomic.Pointer[tokenError] // the latest
}

// A tokenError lets a failure to get a token be told from a network error.
type tokenError struct {
	error
	at time.Time
}

// startKey marks a request's context with the time at which the request began.
type startKey struct{}

func (c *sharedCredential) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	// The SDK lets requests ask one at a time. Those that queued behind a fetch
	// that failed share its error, or each would wait for a fetch of its own.
	start, known := ctx.Value(startKey{}).(time.Time)
	if failure := c.failure.Load(); known && failure != nil && start.Before(failure.at) {
		return azcore.AccessToken{}, failure
	}
	token, err := c.fetcher.Get(ctx, func(ctx context.Context) (azcore.AccessToken, error) {
		return c.source.GetToken(ctx, options)
	})
	if err == nil {
		return token, nil
	}
	failure := &tokenError{err, time.Now()}
	if ctx.Err() == nil {
		c.failure.Store(failure)
	}
	return token, failure
}

// azidentity keeps only the text of a failure's cause, after the credential's
// name. A chain starts a line with one tab for each credential that it tried, and
// the last one decides.
var (
	fromAzidentity = regexp.MustCompile(`^\w+Credential\b`)
	chainEntry     = regexp.MustCompile(`\n\t\w`)
	issuerStatus   = regexp.MustCompile(`RESPONSE (\d{3})`)
	networkFailure = regexp.MustCompile(`(dial|read|write) tcp|deadline exceeded|TLS handshake timeout|\bEOF\b`)
)

// credentialsError returns a failure to get a token as an error of its kind.
func credentialsError(err error) error {
	entries := chainEntry.Split(err.Error(), -1)
	last := entries[len(entries)-1]
	if match := issuerStatus.FindStringSubmatch(last); match != nil {
		status, _ := strconv.Atoi(match[1])
		return httpstore.Redacted(httpstore.Refusal{Status: status}.IssuerKind(), fmt.Errorf("get credentials: %w", err))
	}
	if networkFailure.MatchString(last) {
		return httpstore.Redacted(remotereader.ErrUnavailable, fmt.Errorf("get credentials: %w", err))
	}
	return httpstore.CredentialsError(err)
}
