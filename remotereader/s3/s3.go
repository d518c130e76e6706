// Package s3 reads objects from Amazon S3 and from servers compatible with it.
package s3

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

// A Store reads one bucket. Reading needs s3:GetObject. Listing needs
// s3:ListBucket, without which S3 also reports a missing key as denied.
type Store struct {
	client    *awss3.Client
	bucket    string
	payer     types.RequestPayer
	transport *http.Transport // nil if the client is the user's
}

// New returns a store that reads through client, with the SDK's retries turned
// off for its own calls. The SDK's default transport keeps only 10 idle
// connections, too few for parallel reads; [Open] makes a better one.
func New(client *awss3.Client, bucket string) *Store {
	return &Store{client: client, bucket: bucket}
}

// RequesterPays returns a copy of the store that accepts the charges for reading
// a Requester Pays bucket.
func (s *Store) RequesterPays() *Store {
	paying := *s
	paying.payer = types.RequestPayerRequester
	return &paying
}

// Close drops the idle connections of a store made by [Open].
func (s *Store) Close() error {
	if s.transport != nil {
		s.transport.CloseIdleConnections()
	}
	return nil
}

// oneRequest also turns off checksums: a range has none, and some servers send
// the whole object's with it.
func oneRequest(o *awss3.Options) {
	o.Retryer = aws.NopRetryer{}
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
}

// ReadRange implements [remotereader.Store].
func (s *Store) ReadRange(ctx context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	out, err := s.client.GetObject(ctx, &awss3.GetObjectInput{
		Bucket:       &s.bucket,
		Key:          &key,
		Range:        new(httpstore.RangeHeader(pos, n)),
		RequestPayer: s.payer,
	}, oneRequest)
	if err != nil {
		if refusal, _, ok := refusalOf(err); ok && refusal.PastEnd() {
			return http.NoBody, nil
		}
		return nil, s.translate(err)
	}
	length := int64(-1)
	if out.ContentLength != nil {
		length = *out.ContentLength
	}
	reply, err := httpstore.ParseReply(out.Body, aws.ToString(out.ContentRange), length)
	if err != nil {
		return nil, err
	}
	return reply.Stream(pos, n)
}

// List implements [remotereader.ObjectLister]. Directory buckets do not list in
// key order, and cannot be used for it.
func (s *Store) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	in := &awss3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &query.Prefix, RequestPayer: s.payer}
	if query.Folders {
		in.Delimiter = new("/")
	}
	if query.Token != "" {
		in.ContinuationToken = &query.Token
	} else if query.After != "" {
		in.StartAfter = &query.After
	}
	out, err := s.client.ListObjectsV2(ctx, in, oneRequest)
	if err != nil {
		return remotereader.ListPage{}, s.translate(err)
	}

	var page remotereader.ListPage
	// The SDK turns an empty or foreign document into an empty listing.
	if out.IsTruncated == nil {
		return page, fmt.Errorf("the reply is not a listing: %w", remotereader.ErrUnavailable)
	}
	if *out.IsTruncated {
		if page.Next = aws.ToString(out.NextContinuationToken); page.Next == "" {
			return page, fmt.Errorf("the server cut a listing short and gave no token: %w", remotereader.ErrUnsupported)
		}
	}
	for _, object := range out.Contents {
		if key := aws.ToString(object.Key); key > query.After {
			page.Objects = append(page.Objects, remotereader.Object{Key: key, Size: aws.ToInt64(object.Size)})
		}
	}
	for _, folder := range out.CommonPrefixes {
		page.Folders = append(page.Folders, aws.ToString(folder.Prefix))
	}
	return page, nil
}
