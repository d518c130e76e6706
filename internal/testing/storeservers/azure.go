package storeservers

import (
	"context"
	"fmt"
	"net/url"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ktier/ktier/remotereader/azure"
)

func azurite(t testing.TB) azure.Options {
	return azure.Options{
		Endpoint: requireEnv(t, "KTIER_TEST_AZURITE"),
		Account:  requireEnv(t, "KTIER_TEST_AZURITE_ACCOUNT"),
		Key:      requireEnv(t, "KTIER_TEST_AZURITE_KEY"),
	}
}

func connectionString(o azure.Options) string {
	return fmt.Sprintf("AccountName=%s;AccountKey=%s;BlobEndpoint=%s", o.Account, o.Key, o.Endpoint)
}

func containerClient(t testing.TB, connection, name string) *container.Client {
	client, err := container.NewClientFromConnectionString(connection, name, &container.ClientOptions{
		ClientOptions: azcore.ClientOptions{Transport: uploadClient(t), PerCallPolicies: []policy.Policy{azure.PinVersion()}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func startAzurite(t testing.TB) backend {
	options := azurite(t)
	client := containerClient(t, connectionString(options), bucketName)
	if _, err := client.Create(t.Context(), nil); err != nil && !bloberror.HasCode(err, bloberror.ContainerAlreadyExists) {
		t.Fatal(err)
	}
	store, err := azure.Open(t.Context(), bucketName, options)
	if err != nil {
		t.Fatal(err)
	}
	b := backend{
		store: store,
		root:  "azblob://" + bucketName + "/",
		query: url.Values{"endpoint": {options.Endpoint}},
		env: []string{
			"AZURE_STORAGE_ACCOUNT=" + options.Account,
			"AZURE_STORAGE_KEY=" + options.Key,
			"AZURE_STORAGE_CONNECTION_STRING=",
		},
	}
	b.writeToAzure(client)
	return b
}

func (b *backend) writeToAzure(client *container.Client) {
	b.put = func(ctx context.Context, key string, data []byte) error {
		_, err := client.NewBlockBlobClient(key).UploadBuffer(ctx, data, nil)
		return err
	}
	b.remove = func(ctx context.Context, key string) error {
		_, err := client.NewBlobClient(key).Delete(ctx, nil)
		return err
	}
}
