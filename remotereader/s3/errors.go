package s3

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/internal/httpstore"
)

func (s *Store) translate(err error) error {
	refusal, header, ok := refusalOf(err)
	switch {
	case !ok && sent(err):
		return httpstore.NetworkError(err)
	case !ok:
		return credentialsError(err)
	}

	options := s.client.Options()
	if region := bucketRegion(refusal, header); region != "" && region != options.Region {
		return fmt.Errorf("bucket %s is in region %s, not %s: %w",
			s.bucket, region, options.Region, refusal.ErrAs(remotereader.ErrDenied))
	}
	err = refusal.Err()
	if cache, ok := options.Credentials.(*aws.CredentialsCache); ok && errors.Is(err, remotereader.ErrExpired) {
		cache.Invalidate()
	}
	return err
}

// sent says whether the call got as far as S3. If not, err can still hold a
// reply from the service that issues credentials, within a second operation.
func sent(err error) bool {
	operation, ok := errors.AsType[*smithy.OperationError](err)
	if !ok {
		return false
	}
	_, nested := errors.AsType[*smithy.OperationError](operation.Err)
	_, response := errors.AsType[*awshttp.ResponseError](err)
	return !nested && (response || httpstore.Unreachable(err))
}

func refusalOf(err error) (httpstore.Refusal, http.Header, bool) {
	response, ok := errors.AsType[*awshttp.ResponseError](err)
	if !ok || !sent(err) || response.HTTPStatusCode() < 300 {
		return httpstore.Refusal{}, nil, false
	}
	refusal := httpstore.Refusal{Status: response.HTTPStatusCode()}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		refusal.Code, refusal.Detail = api.ErrorCode(), api.ErrorMessage()
	}
	return refusal, response.Response.Header, true
}

var expectedRegion = regexp.MustCompile(`expecting '([\w-]+)'`)

// bucketRegion returns the region that a wrong-region refusal names.
func bucketRegion(refusal httpstore.Refusal, header http.Header) string {
	if refusal.Status > http.StatusBadRequest {
		return ""
	}
	if match := expectedRegion.FindStringSubmatch(refusal.Detail); match != nil {
		return match[1]
	}
	return header.Get("X-Amz-Bucket-Region")
}

func credentialsError(err error) error {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		// Its text can quote what the process printed.
		return fmt.Errorf("%w: credential_process failed or printed no valid credentials", remotereader.ErrDenied)
	}
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok && response.HTTPStatusCode() >= 500 {
		return httpstore.NetworkError(err)
	}
	return httpstore.CredentialsError(err)
}
