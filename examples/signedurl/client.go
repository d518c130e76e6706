package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/signedurl"
)

// newStore is the consumer's side, and uses no cloud SDK. Pass the store to
// aiven.New as you would any other.
func newStore(service, token string) *signedurl.Store {
	return signedurl.New(func(ctx context.Context, key string) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, service+"/sign?key="+url.QueryEscape(key), nil)
		if err != nil {
			return "", err
		}
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()

		switch response.StatusCode {
		case http.StatusOK:
			signed, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
			return string(signed), err
		case http.StatusUnauthorized, http.StatusForbidden:
			return "", fmt.Errorf("signing service: %s: %w", response.Status, remotereader.ErrDenied)
		}
		return "", fmt.Errorf("signing service: %s", response.Status)
	}, signedurl.Options{})
}
