package gcs

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"cloud.google.com/go/storage"
	"google.golang.org/api/iamcredentials/v1"
	"google.golang.org/api/option"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

// A signer is the service account of a store made by [Open]. The SDK cannot find it, since
// it is given a transport and no credentials.
type signer struct {
	email, privateKey string
	onVM              bool // the metadata server has the email

	client      *http.Client
	userProject string
	insecure    bool
}

// identify takes the account from the credentials' file. The default ones have no file on a VM.
func (s *signer) identify(file []byte, byDefault bool) {
	var account struct {
		Email         string `json:"client_email"`
		PrivateKey    string `json:"private_key"`
		Impersonation string `json:"service_account_impersonation_url"`
	}
	if json.Unmarshal(file, &account) != nil {
		s.onVM = byDefault && len(file) == 0
		return
	}
	if s.email, s.privateKey = account.Email, account.PrivateKey; account.Impersonation != "" {
		s.email, _, _ = strings.Cut(path.Base(account.Impersonation), ":")
	}
}

// SignURL returns a V4 signed URL for ranged GETs of one key during life. It needs a service
// account, and is otherwise ErrUnsupported. With the account's key it makes no request. With
// a VM's, a workload's or an impersonated account it asks IAM to sign, which needs
// iam.serviceAccounts.signBlob on that account.
func (s *Store) SignURL(ctx context.Context, key string, life time.Duration) (string, error) {
	options := &storage.SignedURLOptions{Scheme: storage.SigningSchemeV4, Method: http.MethodGet, Expires: time.Now().Add(life)}
	if s.signer != nil {
		if err := s.signer.fill(ctx, options); err != nil {
			return "", err
		}
	}
	signed, err := s.bucket.SignedURL(key, options)
	if err != nil {
		return "", httpstore.CredentialsError(err)
	}
	return signed, nil
}

func (s *signer) fill(ctx context.Context, options *storage.SignedURLOptions) (err error) {
	email := s.email
	if s.onVM {
		if email, err = metadata.EmailWithContext(ctx, "default"); err != nil {
			return httpstore.CredentialsError(err)
		}
	}
	if email == "" {
		return fmt.Errorf("%w: signing a URL needs a service account's credentials", remotereader.ErrUnsupported)
	}
	options.GoogleAccessID, options.Insecure = email, s.insecure
	if s.userProject != "" {
		options.QueryParameters = url.Values{"userProject": {s.userProject}}
	}
	if s.privateKey != "" {
		options.PrivateKey = []byte(s.privateKey)
	} else {
		options.SignBytes = func(payload []byte) ([]byte, error) { return s.askIAM(ctx, email, payload) }
	}
	return nil
}

func (s *signer) askIAM(ctx context.Context, email string, payload []byte) ([]byte, error) {
	iam, err := iamcredentials.NewService(ctx, option.WithHTTPClient(s.client))
	if err != nil {
		return nil, err
	}
	request := &iamcredentials.SignBlobRequest{Payload: base64.StdEncoding.EncodeToString(payload)}
	reply, err := iam.Projects.ServiceAccounts.SignBlob("projects/-/serviceAccounts/"+email, request).Context(ctx).Do()
	if err != nil {
		return nil, fmt.Errorf("asking IAM to sign as %s: %w", email, err)
	}
	return base64.StdEncoding.DecodeString(reply.SignedBlob)
}
