// Package storeurl opens the store that the command's --storage URL names, with
// credentials from each cloud's usual environment.
package storeurl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/azure"
	"github.com/ktier/ktier/remotereader/file"
	"github.com/ktier/ktier/remotereader/gcs"
	"github.com/ktier/ktier/remotereader/s3"
)

// Opened is a store and the key prefix within it.
type Opened struct {
	Store  remotereader.Store
	Prefix string

	// Folder is the root of a file store, and empty for a bucket.
	Folder string
}

// Validate says whether rawURL is well formed, without quoting it.
func Validate(rawURL string) error {
	_, err := parse(rawURL)
	return err
}

// Close releases the store's connections.
func (o Opened) Close() error {
	if closer, ok := o.Store.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Open makes no request to the bucket. Its errors never quote rawURL, in which
// someone may have put a secret.
func Open(ctx context.Context, rawURL string) (Opened, error) {
	a, err := parse(rawURL)
	if err != nil {
		return Opened{}, fmt.Errorf("storage URL: %w", err)
	}
	if a.scheme == "file" {
		return openFolder(a)
	}
	store, err := openBucket(ctx, a)
	if err != nil {
		return Opened{}, err
	}
	return Opened{Store: store, Prefix: a.prefix}, nil
}

func openBucket(ctx context.Context, a address) (remotereader.Store, error) {
	switch a.scheme {
	case "s3":
		return s3.Open(ctx, a.bucket, s3.Options{
			Region:        a.region,
			Endpoint:      a.endpoint,
			PathStyle:     a.pathStyle,
			Anonymous:     a.anonymous,
			RequesterPays: a.requesterPays,
		})
	case "gs":
		return gcs.Open(ctx, a.bucket, gcs.Options{Endpoint: a.endpoint, Anonymous: a.anonymous, UserProject: a.userProject})
	}
	options, err := azureOptions(a)
	if err != nil {
		return nil, err
	}
	return azure.Open(ctx, a.bucket, options)
}

func openFolder(a address) (Opened, error) {
	path, err := url.PathUnescape("/" + a.prefix)
	if err != nil {
		return Opened{}, errors.New("storage URL: write a percent sign in a file path as %25")
	}
	if filepath.VolumeName(path[1:]) != "" { // file:///C:/dir
		path = path[1:]
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return Opened{Store: file.New(path), Folder: path}, nil
	}
	parent, prefix := filepath.Split(path)
	if _, err := os.Stat(parent); err != nil {
		return Opened{}, fmt.Errorf("storage folder: %w", err)
	}
	return Opened{Store: file.New(parent), Prefix: prefix, Folder: parent}, nil
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }
