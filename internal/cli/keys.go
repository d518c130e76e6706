package cli

import (
	"crypto/rsa"
	"fmt"
	"strings"

	"github.com/ktier/ktier/internal/cli/secretfile"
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
		data, err := secretfile.ReadText(file)
		if err != nil {
			return nil, fmt.Errorf("--key %s: %w", id, err)
		}
		if keys[id], err = aiven.ParseKey(data); err != nil {
			return nil, fmt.Errorf("--key %s: %s: %w", id, file, err)
		}
	}
	return keys, nil
}
