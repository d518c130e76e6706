package cli

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ktier/ktier/remotereader/aiven"
)

// splitKey reads a --key flag. It returns no ID if that is not ID=FILE, or may
// be the key itself, in PEM or in padded base64.
func splitKey(flag string) (id, file string) {
	id, file, _ = strings.Cut(flag, "=")
	id, file = strings.TrimSpace(id), strings.TrimSpace(file)
	if strings.Trim(file, "=") == "" || strings.Contains(flag, "-----") {
		return "", ""
	}
	return id, file
}

func readKeys(flags []string) (map[string]*rsa.PrivateKey, error) {
	keys := make(map[string]*rsa.PrivateKey)
	for _, flag := range flags {
		id, file := splitKey(flag)
		if keys[id] != nil {
			return nil, fmt.Errorf("--key %s is given twice", id)
		}
		data, err := readText(file)
		if err != nil {
			return nil, fmt.Errorf("--key %s: %w", id, err)
		}
		if keys[id], err = aiven.ParseKey(data); err != nil {
			return nil, fmt.Errorf("--key %s: %s: %w", id, file, err)
		}
	}
	return keys, nil
}

// readText reads a file that holds a secret, in the encoding that its byte order
// mark names, if it has one, and ends its lines with \n. Its error leaves out the
// name, in case the secret itself was given.
func readText(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the file: %w", pathErr.Err)
	} else if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err == nil && bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("the file has zero bytes, so it is binary, or UTF-16 with no byte order mark: save it as UTF-8 text")
	}
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), err
}
