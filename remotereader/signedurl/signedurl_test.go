package signedurl_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/signedurl"
)

var quick = remotereader.RetryPolicy{Backoff: time.Millisecond, StallTimeout: time.Minute, DisableRacing: true}

func TestParallelReadsShareAndRenewOneURL(t *testing.T) {
	var signatures, valid atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != fmt.Sprint("sig=", valid.Load()) {
			w.WriteHeader(http.StatusForbidden) // with no word of expiry
			return
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("value"))
	}))
	defer server.Close()
	store := signedurl.New(func(_ context.Context, key string) (string, error) {
		return fmt.Sprint(server.URL, "/", key, "?sig=", signatures.Add(1)), nil
	}, signedurl.Options{})
	defer store.Close()
	bucket := remotereader.NewBucket(store, quick)

	for range 3 {
		valid.Add(1)
		var wg sync.WaitGroup
		for range 16 {
			wg.Go(func() {
				if got, err := bucket.ReadAll(t.Context(), "key", 10); err != nil || string(got) != "value" {
					t.Errorf("got %q and %v", got, err)
				}
			})
		}
		wg.Wait()
		if signatures.Load() != valid.Load() {
			t.Fatalf("%d signatures, want %d", signatures.Load(), valid.Load())
		}
	}

	valid.Store(0)
	if _, err := bucket.ReadAll(t.Context(), "key", 10); !errors.Is(err, remotereader.ErrDenied) {
		t.Errorf("with a new URL refused too, got %v, want ErrDenied", err)
	}
}

func TestSignerFails(t *testing.T) {
	for _, c := range []struct {
		url       string
		err, want error
	}{
		{"", fmt.Errorf("not your topic: %w", remotereader.ErrDenied), remotereader.ErrDenied},
		{"", errors.New(`Get "https://me:hunter2@signer.invalid/sign?token=hunter2": timeout`), remotereader.ErrUnavailable},
		{"hunter2", nil, remotereader.ErrDenied},
		{"http://[/?sig=hunter2", nil, remotereader.ErrDenied},
	} {
		store := signedurl.New(func(context.Context, string) (string, error) { return c.url, c.err }, signedurl.Options{})
		if _, err := store.ReadRange(t.Context(), "key", 0, 1); !errors.Is(err, c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %v and no secret", err, c.want)
		}
	}
}
