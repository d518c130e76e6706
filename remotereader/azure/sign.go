package azure

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

const (
	// A user delegation key lasts delegationLife longer than the URL that needs it, so that it
	// serves later URLs too. It is valid from clockSkew ago, in case Azure's clock is behind.
	delegationLife = time.Hour
	clockSkew      = 15 * time.Minute
)

var errCannotSign = fmt.Errorf("%w: signing a URL needs the account's key or a Microsoft Entra credential", remotereader.ErrUnsupported)

// A signer has what a store made by [Open] can sign with, if anything.
type signer struct {
	container  string
	key        *service.SharedKeyCredential
	service    *service.Client // with an Entra credential
	delegation atomic.Pointer[delegation]
}

type delegation struct {
	credential *service.UserDelegationCredential
	expires    time.Time
}

// newSigner takes options that newClient has accepted, and so meets no error.
func newSigner(name, containerURL string, o Options, clientOptions azcore.ClientOptions) *signer {
	for field := range strings.SplitSeq(o.ConnectionString, ";") {
		switch setting, value, _ := strings.Cut(field, "="); setting {
		case "AccountName":
			o.Account = value
		case "AccountKey":
			o.Key = value
		}
	}
	s := &signer{container: name}
	if o.Key != "" {
		s.key, _ = service.NewSharedKeyCredential(o.Account, o.Key)
	} else if o.Credential != nil {
		s.service, _ = service.NewClient(strings.TrimSuffix(containerURL, name), o.Credential, &service.ClientOptions{ClientOptions: clientOptions})
	}
	return s
}

// SignURL returns a URL with a SAS for reading one key during life. It signs with the
// account's key, or in a store made by [Open] with a user delegation key, which it gets with
// the Entra credential. A store with only a SAS, or with nothing, is ErrUnsupported.
func (s *Store) SignURL(ctx context.Context, key string, life time.Duration) (string, error) {
	blob, read, expires := s.client.NewBlobClient(key), sas.BlobPermissions{Read: true}, time.Now().UTC().Add(life)
	if s.signer == nil {
		url, err := blob.GetSASURL(read, expires, nil)
		if err != nil {
			return "", errCannotSign
		}
		return url, nil
	}
	query, err := s.signer.sign(ctx, sas.BlobSignatureValues{
		ContainerName: s.signer.container, BlobName: key, Permissions: read.String(), ExpiryTime: expires,
	})
	if err != nil {
		return "", err
	}
	return blob.URL() + "?" + query.Encode(), nil
}

func (s *signer) sign(ctx context.Context, values sas.BlobSignatureValues) (query sas.QueryParameters, err error) {
	switch {
	case s.key != nil:
		values.Version = serviceVersion
		query, err = values.SignWithSharedKey(s.key)
	case s.service != nil:
		var d *delegation
		if d, err = s.delegate(ctx, values.ExpiryTime); err != nil {
			return query, fmt.Errorf("get a user delegation key: %w", translate(err))
		}
		// The text that the SDK signs is that of its own version.
		query, err = values.SignWithUserDelegation(d.credential)
	default:
		return query, errCannotSign
	}
	if err != nil {
		return query, httpstore.CredentialsError(err)
	}
	return query, nil
}

// delegate returns a user delegation key that is good until a time.
func (s *signer) delegate(ctx context.Context, until time.Time) (*delegation, error) {
	if d := s.delegation.Load(); d != nil && d.expires.After(until) {
		return d, nil
	}
	expires := until.Add(delegationLife)
	credential, err := s.service.GetUserDelegationCredential(oneRequest(ctx), service.KeyInfo{
		Start: new(time.Now().UTC().Add(-clockSkew).Format(sas.TimeFormat)), Expiry: new(expires.Format(sas.TimeFormat)),
	}, nil)
	if err != nil {
		return nil, err
	}
	d := &delegation{credential, expires.Truncate(time.Second)}
	s.delegation.Store(d)
	return d, nil
}
