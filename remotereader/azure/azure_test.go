package azure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/ktier/ktier/remotereader"
)

type credentialFunc func() (azcore.AccessToken, error)

func (f credentialFunc) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return f()
}

// readWith reads from a server that takes only the token "2".
func readWith(t *testing.T, credential credentialFunc) error {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer 2" {
			w.Header().Set("X-Ms-Error-Code", "InvalidAuthenticationInfo")
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "value")
	}))
	defer server.Close()
	store, err := Open(t.Context(), "container", Options{Endpoint: server.URL, Credential: credential})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	store.transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	_, err = remotereader.NewBucket(store, remotereader.RetryPolicy{DisableRacing: true}).ReadAll(t.Context(), "key", 100)
	return err
}

func TestRefusedTokenIsRenewed(t *testing.T) {
	issued := 0
	err := readWith(t, func() (azcore.AccessToken, error) {
		issued++
		return azcore.AccessToken{Token: fmt.Sprint(issued), ExpiresOn: time.Now().Add(time.Hour)}, nil
	})
	if err != nil || issued != 2 {
		t.Errorf("got %v with %d tokens issued", err, issued)
	}
}

func TestNoTokenIsDenied(t *testing.T) {
	err := readWith(t, func() (azcore.AccessToken, error) { return azcore.AccessToken{}, errors.New("not signed in") })
	if !errors.Is(err, remotereader.ErrDenied) || !strings.Contains(err.Error(), "not signed in") {
		t.Errorf("got %v, want ErrDenied with the cause", err)
	}
}

func TestOptions(t *testing.T) {
	for _, c := range []struct {
		options Options
		want    string // the container's URL, or part of the error
	}{
		{Options{Account: "acct"}, "exactly one"},
		{Options{Account: "acct", Anonymous: true}, "https://acct.blob.core.windows.net/c"},
		{Options{Account: "acct", SAS: "?sig=x"}, "https://acct.blob.core.windows.net/c?sig=x"},
		{Options{ConnectionString: "AccountName=acct;AccountKey=a2V5;", Endpoint: "http://127.0.0.1/acct"}, "http://127.0.0.1/acct/c"},
		{Options{Anonymous: true}, "name is not set"},
		{Options{Account: "acct", Key: "hunter2!"}, "not base64"},
		{Options{Account: "acct", Key: "hunter2", SAS: "hunter2"}, "exactly one"},
		{Options{ConnectionString: "hunter2"}, "connection string"},
		{Options{ConnectionString: "AccountName=acct;AccountKey=hunter2!"}, "connection string"},
	} {
		var got string
		if store, err := Open(t.Context(), "c", c.options); err != nil {
			got = err.Error()
		} else {
			got = store.client.URL()
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: got %q, want %q", c.options, got, c.want)
		}
	}
}

func TestVersionAndPageSize(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if versions := r.Header.Values("X-Ms-Version"); len(versions) != 1 || versions[0] != serviceVersion {
			t.Errorf("%s asks for the versions %q", r.URL, versions)
		}
		if query := r.URL.Query(); query.Has("comp") && query.Get("maxresults") != "1000" {
			t.Errorf("%s does not set the page size", r.URL)
		}
		_, _ = io.WriteString(w, "<EnumerationResults><Blobs/></EnumerationResults>")
	}))
	defer server.Close()
	store, err := Open(t.Context(), "container", Options{Endpoint: server.URL, Anonymous: true})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	_, readErr := remotereader.NewBucket(store, remotereader.RetryPolicy{}).ReadAll(t.Context(), "key", 100)
	page, flatErr := store.List(t.Context(), remotereader.ListQuery{})
	_, foldersErr := store.List(t.Context(), remotereader.ListQuery{Folders: true})
	if err := errors.Join(readErr, flatErr, foldersErr); err != nil || page.InOrder {
		t.Errorf("got %v, and InOrder is %v for an emulator", err, page.InOrder)
	}
}
