package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/layout"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/signedurl"
	"github.com/ktier/ktier/remotereader/storeurl"
)

// gatewayStorage is the --storage of a bucket that is read through URLs which the gateway
// at --brokers signs.
const gatewayStorage = "gateway://"

// firstSigningPatience bounds the trial with which serve learns whether its store can sign.
const firstSigningPatience = 30 * time.Second

func (s *sourceFlags) signedByGateway() bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(s.storage)), gatewayStorage)
}

func (s *sourceFlags) validateStorage() error {
	switch {
	case s.storage == "": // --broker-config names it
	case !s.signedByGateway():
		_, err := s.tierAddress()
		return err
	case len(strings.TrimSpace(s.storage)) > len(gatewayStorage):
		return errors.New("gateway:// takes no host, prefix or parameter: the gateway's address goes in --brokers")
	case s.noBroker:
		return errors.New("gateway:// needs --brokers, the address of a gateway with --sign-urls")
	case s.layout == layout.Pinterest:
		return errors.New("a gateway signs no URLs for --layout pinterest")
	}
	return nil
}

// tierAddress says where the tier is. It fails for gateway://, which does not say.
func (s *sourceFlags) tierAddress() (storeurl.Address, error) {
	if s.storage == "" {
		return s.brokerFile.Address(s.layout)
	}
	return storeurl.Parse(s.storage)
}

// A gatewayStore owns the client through which it asks for URLs.
type gatewayStore struct {
	*signedurl.Store
	client *kgo.Client
}

func (s gatewayStore) Close() error {
	s.client.Close()
	return s.Store.Close()
}

func (s *source) openStore(ctx context.Context, address string) (storeurl.Opened, error) {
	if s.storage == "" {
		return s.brokerFile.OpenStore(ctx, s.layout)
	}
	if !s.signedByGateway() {
		return storeurl.Open(ctx, address)
	}
	client, err := kgo.NewClient(s.connection...)
	if err != nil {
		return storeurl.Opened{}, err
	}
	return storeurl.Opened{Store: gatewayStore{signedurl.New(signedurl.Gateway(client), signedurl.Options{}), client}}, nil
}

// A urlSigner is a store that can let others read its objects.
type urlSigner interface {
	SignURL(ctx context.Context, key string, life time.Duration) (string, error)
}

// signer returns the store if it can sign. A trial shows at start-up that its credentials cannot.
func (s *source) signer(ctx context.Context) (urlSigner, error) {
	signer, ok := s.store.Store.(urlSigner)
	if !ok {
		return nil, errors.New("--sign-urls needs --storage to be s3://, gs:// or azblob://")
	}
	ctx, cancel := context.WithTimeout(ctx, firstSigningPatience)
	defer cancel()
	switch _, err := signer.SignURL(ctx, s.store.Prefix+"trial", time.Minute); {
	case errors.Is(err, remotereader.ErrUnsupported) || errors.Is(err, remotereader.ErrDenied):
		return nil, fmt.Errorf("--sign-urls: %w", err)
	case err != nil:
		s.log.printf("warning: cannot sign a URL at the moment: %v", err)
	}
	return signer, nil
}
