package remotereader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/ktier/ktier/remotereader"
)

// mapStore is all that a store of your own must be.
type mapStore map[string]string

func (s mapStore) ReadRange(_ context.Context, key string, pos, n int64) (io.ReadCloser, error) {
	object, ok := s[key]
	if !ok {
		return nil, remotereader.ErrMissing
	}
	return io.NopCloser(io.NewSectionReader(strings.NewReader(object), pos, n)), nil
}

// A layout reads through a Bucket, which adds retries and racing to any store.
func ExampleBucket() {
	ctx := context.Background()
	bucket := remotereader.NewBucket(mapStore{"greeting": "hello, world"}, remotereader.RetryPolicy{})

	word := make([]byte, 5)
	if err := bucket.ReadAt(ctx, "greeting", word, 7); err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(word))

	_, err := bucket.ReadAll(ctx, "farewell", 1<<20)
	fmt.Println(errors.Is(err, remotereader.ErrMissing))
	// Output:
	// world
	// true
}
