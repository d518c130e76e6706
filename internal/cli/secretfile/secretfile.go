// Package secretfile reads the small files that hold keys, passwords and settings. Its
// errors leave out the file's name, in case the secret itself was given in its place.
package secretfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBytes = 16 << 20

// Read returns a file's bytes.
func Read(path string) (data []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxBytes+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the file: %w", pathErr.Err)
	}
	if len(data) > maxBytes {
		return nil, errors.New("the file is larger than 16 MiB")
	}
	return data, err
}

// ReadText returns a text file's bytes, with its lines ended by \n. A file with a byte
// order mark is converted to UTF-8.
func ReadText(path string) ([]byte, error) { return ReadEncoded(path, transform.Nop) }

// ReadEncoded is like ReadText, and decodes a file that has no byte order mark with decoder.
func ReadEncoded(path string, decoder transform.Transformer) ([]byte, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(decoder), data)
	if err == nil && bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("the file has zero bytes, so it is binary, or UTF-16 with no byte order mark: save it as UTF-8 text")
	}
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), err
}
