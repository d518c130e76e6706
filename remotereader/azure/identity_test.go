package azure

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ktier/ktier/remotereader"
)

// A fixedStatus answers every request in this process, or with 0 refuses to connect.
type fixedStatus int

func (s fixedStatus) Do(r *http.Request) (*http.Response, error) {
	if s == 0 {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	w := httptest.NewRecorder()
	w.WriteHeader(int(s))
	response := w.Result()
	response.Request = r
	return response, nil
}

func TestKindsOfAzidentityFailures(t *testing.T) {
	for status, want := range map[fixedStatus]error{
		0: remotereader.ErrUnavailable, 400: remotereader.ErrDenied, 404: remotereader.ErrDenied,
		429: remotereader.ErrUnavailable, 503: remotereader.ErrUnavailable,
	} {
		options := azcore.ClientOptions{Transport: status, Retry: policy.RetryOptions{MaxRetries: -1}}
		single, err := azidentity.NewClientSecretCredential("tenant", "client", "secret", &azidentity.ClientSecretCredentialOptions{ClientOptions: options})
		if err != nil {
			t.Fatal(err)
		}
		absent := credentialFunc(func() (azcore.AccessToken, error) {
			return azcore.AccessToken{}, azidentity.NewCredentialUnavailableError("FirstCredential: dial tcp: no route")
		})
		chain, err := azidentity.NewChainedTokenCredential([]azcore.TokenCredential{absent, single}, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, credential := range []azcore.TokenCredential{single, chain} {
			opened, openErr := Open(t.Context(), "c", Options{Endpoint: "https://127.0.0.1:1", Credential: credential})
			client, newErr := container.NewClient("https://127.0.0.1:1/c", credential, nil)
			if err := errors.Join(openErr, newErr); err != nil {
				t.Fatal(err)
			}
			for _, store := range []*Store{opened, New(client)} {
				if _, err := store.ReadRange(t.Context(), "key", 0, 1); !errors.Is(err, want) {
					t.Errorf("status %d from %T: got %v, want %v", status, credential, err, want)
				}
			}
		}
	}
}
