package storeservers

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/signedurl"
	"github.com/ktier/ktier/remotereader/storetest"
	"github.com/ktier/ktier/remotereader/storeurl"
)

var oneObject = map[string][]byte{"tier/key": []byte("value")}

// A busy machine must not look like a stalled store.
var patient = remotereader.RetryPolicy{StallTimeout: time.Minute}

func TestConformance(t *testing.T) {
	for _, server := range All() {
		t.Run(server.Name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) remotereader.Store {
				return server.Start(t, objects).Store
			})
		})
	}
}

func open(t *testing.T, storageURL string) storeurl.Opened {
	t.Helper()
	opened, err := storeurl.Open(t.Context(), storageURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = opened.Close() })
	return opened
}

// expect reads the object of oneObject, and fails unless its error is want.
func expect(t *testing.T, opened storeurl.Opened, want error) {
	t.Helper()
	got, err := remotereader.NewBucket(opened.Store, patient).ReadAll(t.Context(), opened.Prefix+"key", 100)
	if !errors.Is(err, want) || err == nil && string(got) != "value" {
		t.Errorf("got %q and error %v, want error %v", got, err, want)
	}
}

func TestURLs(t *testing.T) {
	for _, server := range All() {
		t.Run(server.Name, func(t *testing.T) {
			bucket := server.Start(t, oneObject)
			storageURL := bucket.URL("tier/")
			if server.HasURL != (storageURL != "") {
				t.Fatalf("HasURL is %v, but the URL is %q", server.HasURL, storageURL)
			}
			if server.HasURL {
				bucket.Setenv(t)
				expect(t, open(t, storageURL), nil)
			}
		})
	}
}

// expectRenewal reads through URLs that last for lifetime, before and after the
// first one runs out.
func expectRenewal(t *testing.T, prefix string, lifetime time.Duration, sign signedurl.SignFunc) {
	t.Helper()
	signatures := 0
	store := signedurl.New(func(ctx context.Context, key string) (string, error) {
		signatures++
		return sign(ctx, key)
	}, signedurl.Options{})
	defer store.Close()

	expect(t, storeurl.Opened{Store: store, Prefix: prefix}, nil)
	before := signatures
	time.Sleep(lifetime + time.Second)
	expect(t, storeurl.Opened{Store: store, Prefix: prefix}, nil)
	if signatures == before {
		t.Error("the server accepted an expired URL")
	}
}

func TestSeaweedFSChecksSignatures(t *testing.T) {
	bucket := Server{start: startSeaweedFS}.Start(t, oneObject)
	bucket.Setenv(t)
	storageURL := bucket.URL("tier/")

	t.Run("wrong secret", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		expect(t, open(t, storageURL), remotereader.ErrDenied)
	})
	t.Run("anonymous", func(t *testing.T) {
		expect(t, open(t, storageURL+"&anonymous=true"), remotereader.ErrDenied)
	})
	t.Run("presigned URLs", func(t *testing.T) {
		const lifetime = 2 * time.Second
		expectRenewal(t, open(t, storageURL).Prefix, lifetime, presign(seaweedFS(t).client(t), awss3.WithPresignExpires(lifetime)))
	})
}

func TestAzuriteChecksCredentials(t *testing.T) {
	bucket := Server{start: startAzurite}.Start(t, oneObject)
	bucket.Setenv(t)
	storageURL := bucket.URL("tier/")
	prefix := open(t, storageURL).Prefix
	client := containerClient(t, connectionString(azurite(t)), bucketName)

	t.Run("wrong key", func(t *testing.T) {
		t.Setenv("AZURE_STORAGE_KEY", "d3Jvbmc=")
		expect(t, open(t, storageURL), remotereader.ErrDenied)
	})
	t.Run("anonymous", func(t *testing.T) {
		expect(t, open(t, storageURL+"&anonymous=true"), remotereader.ErrDenied)
	})
	t.Run("connection string", func(t *testing.T) {
		t.Setenv("AZURE_STORAGE_KEY", "d3Jvbmc=")
		t.Setenv("AZURE_STORAGE_CONNECTION_STRING", connectionString(azurite(t)))
		bare, _, _ := strings.Cut(storageURL, "?")
		expect(t, open(t, bare), nil)
	})
	t.Run("SAS token", func(t *testing.T) {
		signed, err := client.GetSASURL(sas.ContainerPermissions{Read: true}, time.Now().Add(time.Hour), nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Setenv("AZURE_STORAGE_KEY", "")
		t.Setenv("AZURE_STORAGE_SAS_TOKEN", signed[strings.Index(signed, "?"):])
		expect(t, open(t, storageURL), nil)
	})
	t.Run("SAS URLs", func(t *testing.T) {
		const lifetime = 2 * time.Second
		expectRenewal(t, prefix, lifetime, func(_ context.Context, key string) (string, error) {
			return client.NewBlobClient(key).GetSASURL(sas.BlobPermissions{Read: true}, time.Now().Add(lifetime), nil)
		})
	})
	t.Run("archived", func(t *testing.T) {
		if _, err := client.NewBlobClient(prefix+"key").SetTier(t.Context(), blob.AccessTierArchive, nil); err != nil {
			t.Fatal(err)
		}
		expect(t, open(t, storageURL), remotereader.ErrArchived)
	})
}
