package storeurl

import (
	"errors"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/ktier/ktier/remotereader/azure"
)

// azureOptions reads the variables that the az command does, since azblob reads
// none. With no secret among them, it turns to Microsoft Entra.
func azureOptions(a address) (azure.Options, error) {
	options := azure.Options{Account: env("AZURE_STORAGE_ACCOUNT"), Endpoint: a.endpoint, Anonymous: a.anonymous}
	if connection := env("AZURE_STORAGE_CONNECTION_STRING"); connection != "" && !a.anonymous {
		options.ConnectionString = connection
		return options, nil
	}

	key, sas := env("AZURE_STORAGE_KEY"), env("AZURE_STORAGE_SAS_TOKEN")
	if options.Account == "" && (a.endpoint == "" || key != "" && !a.anonymous) {
		return options, errors.New("azure: set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING")
	}
	switch {
	case a.anonymous:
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
