package storeurl

import (
	"errors"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/ktier/ktier/remotereader/azure"
)

// AzureOptions returns the options with which [Address.Open] opens an azblob address,
// for a program that builds a client of its own. Azure's SDK reads no variables, so this
// reads those that the az command does. With no secret among them, it turns to Microsoft Entra.
func (a Address) AzureOptions() (azure.Options, error) {
	options := azure.Options{Account: env("AZURE_STORAGE_ACCOUNT"), Endpoint: a.Endpoint, Anonymous: a.Anonymous}
	if connection := env("AZURE_STORAGE_CONNECTION_STRING"); connection != "" && !a.Anonymous {
		options.ConnectionString = connection
		return options, nil
	}

	key, sas := env("AZURE_STORAGE_KEY"), env("AZURE_STORAGE_SAS_TOKEN")
	if options.Account == "" && (a.Endpoint == "" || key != "" && !a.Anonymous) {
		return options, errors.New("azure: set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING")
	}
	switch {
	case a.Anonymous:
	case key != "":
		options.Key = key
	case sas != "":
		options.SAS = sas
	default:
		credential, err := azidentity.NewDefaultAzureCredential(nil)
		if err != nil {
			return options, fmt.Errorf("azure: find credentials: %w", err)
		}
		options.Credential = credential
	}
	return options, nil
}
