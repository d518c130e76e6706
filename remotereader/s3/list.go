package s3

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

// List implements [remotereader.ObjectLister].
func (s *Store) List(ctx context.Context, query remotereader.ListQuery) (remotereader.ListPage, error) {
	var out *awss3.ListObjectsV2Output
	err := s.call(ctx, func(option func(*awss3.Options)) (err error) {
		out, err = s.client.ListObjectsV2(ctx, s.listInput(query), option)
		return err
	})
	if err != nil {
		return remotereader.ListPage{}, err
	}

	page := remotereader.ListPage{InOrder: !s.isDirectoryBucket() && fromAWS(responseOf(out.ResultMetadata))}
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
		if key := aws.ToString(object.Key); key > query.After && strings.HasPrefix(key, query.Prefix) {
			page.Objects = append(page.Objects, remotereader.Object{Key: key, Size: aws.ToInt64(object.Size)})
		}
	}
	for _, folder := range out.CommonPrefixes {
		if name := aws.ToString(folder.Prefix); strings.HasPrefix(name, query.Prefix) {
			page.Folders = append(page.Folders, name)
		}
	}
	return page, nil
}

func (s *Store) listInput(query remotereader.ListQuery) *awss3.ListObjectsV2Input {
	if s.isDirectoryBucket() {
		// It takes no start key, and only a prefix that ends in a slash.
		query.Prefix, _ = path.Split(query.Prefix)
		query.After = ""
	}
	in := &awss3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &query.Prefix, RequestPayer: s.payer}
	if query.Folders {
		in.Delimiter = new("/")
	}
	if query.Token != "" {
		in.ContinuationToken = &query.Token
	} else if query.After != "" {
		in.StartAfter = &query.After
	}
	return in
}

// isDirectoryBucket knows a directory bucket, or an access point to one, by the
// endings that AWS reserves for their names. These list in no order.
func (s *Store) isDirectoryBucket() bool {
	return strings.HasSuffix(s.bucket, "--x-s3") || strings.HasSuffix(s.bucket, "--xa-s3")
}

// fromAWS tells S3 itself, which documents its order, from a compatible server.
// Those can run under AWS's domain too, behind a load balancer.
func fromAWS(response *smithyhttp.Response) bool {
	if response.Request == nil {
		return false
	}
	address := response.Request.URL
	host := "." + address.Hostname()
	return httpstore.InDomain(address.String(), "amazonaws.com", "amazonaws.com.cn") && (strings.Contains(host, ".s3.") || strings.Contains(host, ".s3-"))
}
