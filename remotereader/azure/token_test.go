package azure

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/ktier/ktier/internal/await"
	"github.com/ktier/ktier/remotereader"
)

// A slowCredential takes a second, and then gives a token or its refusal.
type slowCredential struct {
	refusal error
	fetches atomic.Int64
}

func (c *slowCredential) GetToken(ctx context.Context, _ policy.TokenRequestOptions) (azcore.AccessToken, error) {
	c.fetches.Add(1)
	if !await.Sleep(ctx, time.Second) {
		return azcore.AccessToken{}, ctx.Err()
	}
	return azcore.AccessToken{Token: "t", ExpiresOn: time.Now().Add(time.Hour)}, c.refusal
}

func TestSlowTokenIsFetchedOnce(t *testing.T) {
	for want, refusal := range map[error]error{nil: nil, remotereader.ErrDenied: errors.New("not signed in")} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "value") }))
			defer server.Close()
			credential := &slowCredential{refusal: refusal}
			store, err := Open(t.Context(), "container", Options{Endpoint: server.URL, Credential: credential})
			if err != nil {
				t.Fatal(err)
			}
			defer store.Close()
			store.transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig

			bucket := remotereader.NewBucket(store, remotereader.RetryPolicy{StallTimeout: 700 * time.Millisecond, DisableRacing: true})
			var reads sync.WaitGroup
			for range 4 {
				reads.Go(func() {
					if _, err := bucket.ReadAll(t.Context(), "key", 100); !errors.Is(err, want) {
						t.Errorf("got %v, want %v", err, want)
					}
				})
			}
			if reads.Wait(); credential.fetches.Load() != 1 {
				t.Errorf("fetched %d tokens", credential.fetches.Load())
			}
		})
	}
}
