package azure

import (
	"context"
	"io"
	"io/fs"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
)

// Create implements [remotereader.ObjectCreator]. It needs the Storage Blob Data
// Contributor role, or a SAS with the write permission.
func (s *Store) Create(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	absent := &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}
	_, err := s.client.NewBlockBlobClient(key).Upload(oneRequest(ctx), streaming.NopCloser(io.NewSectionReader(body, 0, size)),
		&blockblob.UploadOptions{AccessConditions: absent})
	switch {
	case err == nil:
		return nil
	case bloberror.HasCode(err, bloberror.BlobAlreadyExists, bloberror.ConditionNotMet):
		return fs.ErrExist
	}
	return translate(err)
}
