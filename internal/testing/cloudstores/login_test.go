package cloudstores

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"google.golang.org/api/option"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/azure"
	"github.com/ktier/ktier/remotereader/gcs"
	"github.com/ktier/ktier/remotereader/s3"
	"github.com/ktier/ktier/remotereader/signedurl"
)

// An identityService is the URL of one, as a source of each SDK's credentials.
type identityService string

func (s identityService) ask(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(s), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (s identityService) Retrieve(ctx context.Context) (aws.Credentials, error) {
	return aws.Credentials{AccessKeyID: "id", SecretAccessKey: secret}, s.ask(ctx)
}

func (s identityService) Token(ctx context.Context) (*auth.Token, error) {
	return &auth.Token{Value: secret}, s.ask(ctx)
}

func (s identityService) GetToken(ctx context.Context, _ policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: secret, ExpiresOn: time.Now().Add(time.Hour)}, s.ask(ctx)
}

func (s identityService) google() *auth.Credentials {
	return auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: auth.NewCachedTokenProvider(s, nil)})
}

// azure.Open sends a token only over TLS, and is tested in its own package.
func TestSlowIdentityService(t *testing.T) {
	const stallTimeout = 400 * time.Millisecond
	type opener func(t *testing.T, endpoint string, identity identityService) (remotereader.Store, error)
	var stores sync.WaitGroup
	defer stores.Wait()
	for name, open := range map[string]opener{
		"s3.Open": func(t *testing.T, endpoint string, identity identityService) (remotereader.Store, error) {
			return s3.Open(t.Context(), "bucket", s3.Options{Region: "us-east-1", Endpoint: endpoint, PathStyle: true, Credentials: identity})
		},
		"s3.New": func(_ *testing.T, endpoint string, identity identityService) (remotereader.Store, error) {
			return s3.New(awss3.New(awss3.Options{BaseEndpoint: &endpoint, UsePathStyle: true, Credentials: aws.NewCredentialsCache(identity)}), "bucket"), nil
		},
		"gcs.Open": func(t *testing.T, endpoint string, identity identityService) (remotereader.Store, error) {
			return gcs.Open(t.Context(), "bucket", gcs.Options{Endpoint: endpoint, Credentials: identity.google()})
		},
		"gcs.New": func(t *testing.T, endpoint string, identity identityService) (remotereader.Store, error) {
			client, err := storage.NewClient(t.Context(), option.WithEndpoint(endpoint+"/storage/v1/"), option.WithAuthCredentials(identity.google()))
			if err != nil {
				return nil, err
			}
			t.Cleanup(func() { _ = client.Close() })
			return gcs.New(client.Bucket("bucket")), nil
		},
		"azure.New": func(_ *testing.T, endpoint string, identity identityService) (remotereader.Store, error) {
			options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{InsecureAllowCredentialWithHTTP: true}}
			client, err := container.NewClient(endpoint+"/bucket", identity, options)
			return azure.New(client), err
		},
		"signedurl": func(_ *testing.T, endpoint string, identity identityService) (remotereader.Store, error) {
			return signedurl.New(func(ctx context.Context, _ string) (string, error) { return endpoint, identity.ask(ctx) }, signedurl.Options{}), nil
		},
	} {
		check := func(t *testing.T) {
			issuer := serve(t, func(http.ResponseWriter, *http.Request) { time.Sleep(3 * stallTimeout) })
			store := client{open: func(t *testing.T, endpoint string) (remotereader.Store, error) {
				return open(t, endpoint, identityService(issuer.URL))
			}}.store(t, serve(t, honest).URL)
			bucket := remotereader.NewBucket(store, remotereader.RetryPolicy{StallTimeout: stallTimeout})
			var reads sync.WaitGroup
			for range 4 {
				reads.Go(func() {
					if err := bucket.ReadAt(t.Context(), "key", make([]byte, 10), 0); err != nil {
						t.Error(err)
					}
				})
			}
			if reads.Wait(); issuer.requests.Load() != 1 {
				t.Errorf("the identity service got %d requests", issuer.requests.Load())
			}
		}
		stores.Go(func() { t.Run(name, check) })
	}
}
