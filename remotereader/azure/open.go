package azure

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

// Options say how [Open] reaches a container. Exactly one of ConnectionString,
// Key, SAS, Credential and Anonymous must be set. No environment variable is read.
type Options struct {
	// Account is the storage account's name.
	Account string

	// Endpoint is the blob service's URL, https://ACCOUNT.blob.core.windows.net
	// by default. An emulator's has the account as its path.
	Endpoint string

	// ConnectionString names the account and holds a key or a SAS.
	ConnectionString string

	// Key is the account's shared key, in base64.
	Key string

	// SAS is a shared access signature, with or without its question mark.
	SAS string

	// Credential issues Microsoft Entra tokens, as azidentity's credentials do.
	// It is asked again before a token expires, and after one is refused.
	Credential azcore.TokenCredential

	// Anonymous sends requests with no credentials.
	Anonymous bool
}

// Open returns a store with a client of its own, tuned for parallel reads. It
// makes no request.
func Open(_ context.Context, containerName string, options Options) (*Store, error) {
	transport, credential := httpstore.NewTransport(), &sharedCredential{source: options.Credential}
	if options.Credential != nil {
		options.Credential = credential
	}
	clientOptions := azcore.ClientOptions{Transport: httpstore.NewClient(transport), PerCallPolicies: []policy.Policy{PinVersion()}}
	client, err := newClient(containerName, options, &container.ClientOptions{ClientOptions: clientOptions})
	if err != nil {
		return nil, fmt.Errorf("azure: %w", err)
	}
	store := New(client)
	store.transport, store.credential = transport, credential
	store.signer = newSigner(containerName, client.URL(), options, clientOptions)
	return store, nil
}

func newClient(name string, o Options, clientOptions *container.ClientOptions) (*container.Client, error) {
	ways := 0
	for _, set := range []bool{o.ConnectionString != "", o.Key != "", o.SAS != "", o.Credential != nil, o.Anonymous} {
		if set {
			ways++
		}
	}
	switch {
	case name == "":
		return nil, errors.New("the container name is empty")
	case ways != 1:
		return nil, errors.New("set exactly one of ConnectionString, Key, SAS, Credential and Anonymous")
	case o.ConnectionString != "":
		connection := o.ConnectionString
		if o.Endpoint != "" { // the last value of a name counts
			connection = strings.TrimRight(connection, ";") + ";BlobEndpoint=" + o.Endpoint
		}
		client, err := container.NewClientFromConnectionString(connection, name, clientOptions)
		if err != nil {
			return nil, fmt.Errorf("connection string: %s", httpstore.Redact(err.Error()))
		}
		return client, nil
	case o.Account == "" && (o.Endpoint == "" || o.Key != ""):
		return nil, errors.New("the storage account's name is not set")
	case o.Endpoint == "":
		o.Endpoint = "https://" + o.Account + ".blob.core.windows.net"
	}

	address, err := url.JoinPath(o.Endpoint, name)
	if err != nil {
		return nil, errors.New("the endpoint or account name does not make a URL")
	}
	switch {
	case o.Key != "":
		key, err := container.NewSharedKeyCredential(o.Account, o.Key)
		if err != nil {
			return nil, errors.New("the account key is not base64")
		}
		return container.NewClientWithSharedKeyCredential(address, key, clientOptions)
	case o.Credential != nil:
		return container.NewClient(address, o.Credential, clientOptions)
	case o.SAS != "":
		address += "?" + strings.TrimPrefix(o.SAS, "?")
	}
	return container.NewClientWithNoCredential(address, clientOptions)
}
