package s3

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ktier/ktier/remotereader"
)

// Create implements [remotereader.ObjectCreator]. It needs s3:PutObject.
func (s *Store) Create(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	// Left to itself, the SDK sends the checksum in a trailer, which some compatible servers
	// store as part of the object.
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, io.NewSectionReader(body, 0, size)); err != nil {
		return err
	}
	var last error
	err := s.call(ctx, func(option func(*awss3.Options)) error {
		_, last = s.client.PutObject(ctx, &awss3.PutObjectInput{
			Bucket:        &s.bucket,
			Key:           &key,
			Body:          io.NewSectionReader(body, 0, size),
			ContentLength: &size,
			ChecksumCRC32: new(base64.StdEncoding.EncodeToString(sum.Sum(nil))),
			IfNoneMatch:   new("*"),
			RequestPayer:  s.payer,
		}, option, func(o *awss3.Options) { o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired })
		return last
	})
	switch refusal, _, _ := refusalOf(last); {
	case refusal.Status == http.StatusPreconditionFailed:
		return fs.ErrExist
	case refusal.Code == "ConditionalRequestConflict": // another write of the key is under way
		return refusal.ErrAs(remotereader.ErrUnavailable)
	case errors.Is(err, remotereader.ErrUnsupported):
		return fmt.Errorf("%w; the server must support If-None-Match", err)
	}
	return err
}
