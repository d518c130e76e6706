package gcs_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"syscall"
	"testing"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/compute/metadata"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/gcs"
)

// failing wraps its cause as Google's provider for the metadata server does.
type failing struct{ cause error }

func (f failing) Token(context.Context) (*auth.Token, error) {
	return nil, fmt.Errorf("credentials: cannot fetch token: %w", f.cause)
}

func TestKindsOfTokenFailures(t *testing.T) {
	for _, c := range []struct{ cause, want error }{
		{&metadata.Error{Code: 403, Message: "Unable to generate access token; IAM returned 403 Forbidden"}, remotereader.ErrDenied},
		{metadata.NotDefinedError("instance/service-accounts/default/token"), remotereader.ErrDenied},
		{&metadata.Error{Code: 429}, remotereader.ErrUnavailable},
		{&metadata.Error{Code: 503}, remotereader.ErrUnavailable},
		{&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, remotereader.ErrUnavailable},
		{errors.New("impersonate: status code 403: hunter2"), remotereader.ErrDenied},
		{errors.New("impersonate: status code 500: hunter2"), remotereader.ErrUnavailable},
		{errors.New(`credentials: unable to parse "response": hunter2`), remotereader.ErrDenied},
		{fs.ErrNotExist, remotereader.ErrDenied},
	} {
		creds := auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: failing{c.cause}})
		store, err := gcs.Open(t.Context(), "bucket", gcs.Options{Endpoint: "http://127.0.0.1:1", Credentials: creds})
		if err != nil {
			t.Fatal(err)
		}
		_, readErr := store.ReadRange(t.Context(), "key", 0, 1)
		_, listErr := store.List(t.Context(), remotereader.ListQuery{})
		for _, err := range []error{readErr, listErr} {
			if !errors.Is(err, c.want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%v: got %v, want %v and no secret", c.cause, err, c.want)
			}
		}
		_ = store.Close()
	}
}
