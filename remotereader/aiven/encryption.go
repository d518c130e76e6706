package aiven

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rsa"
	"crypto/sha3"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ktier/ktier/remotereader"
)

// ParseKey reads an unencrypted RSA private key from the first block of a PEM
// file: PKCS#8, which the plugin uses, or PKCS#1.
func ParseKey(pemData []byte) (*rsa.PrivateKey, error) {
	block, _ := pem.Decode(pemData)
	if block == nil {
		return nil, errors.New("private key is not in PEM form")
	}
	// The parsers' errors are left out, as they can quote the key's bytes.
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if key, ok := parsed.(*rsa.PrivateKey); ok && err == nil {
		return key, nil
	}
	return nil, fmt.Errorf("PEM block %.40q is not an unencrypted RSA private key in PKCS#8 or PKCS#1 form", block.Type)
}

// encryption is a manifest's account of its segment's AES key.
type encryption struct {
	// DataKey is "{key ID}:{base64 of the AES key, encrypted with RSA}".
	DataKey string `json:"dataKey"`
	AAD     []byte `json:"aad"`
}

// keyID is empty if there is no encryption, or it names no key.
func (e *encryption) keyID() string {
	if e != nil {
		if id, _, ok := strings.Cut(e.DataKey, ":"); ok {
			return id
		}
	}
	return ""
}

func (e *encryption) unwrap(keys map[string]*rsa.PrivateKey) (*dataKey, error) {
	if e.DataKey == "" || len(e.AAD) == 0 {
		return nil, corrupt("manifest lacks the dataKey or aad of its encryption")
	}
	id, text, ok := strings.Cut(e.DataKey, ":")
	if !ok {
		return nil, preRelease("key ID in its dataKey")
	}
	wrapped, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, corrupt("manifest's dataKey: %w", err)
	}
	private := keys[id]
	if private == nil {
		return nil, &remotereader.KeyError{
			KeyID: id,
			Err:   unsupported("segment is encrypted with RSA key %.200q, and the keys given are %q", id, slices.Sorted(maps.Keys(keys))),
		}
	}
	secret, err := rsa.DecryptOAEP(sha3.New512(), nil, private, wrapped, nil)
	if err != nil {
		return nil, &remotereader.KeyError{
			KeyID: id,
			Err:   unsupported("the RSA key given as %q is not the one that encrypted this segment, or the manifest is damaged: %w", id, err),
		}
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, corrupt("manifest's dataKey: %w", err)
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		return nil, unsupported("AES-GCM: %w", err)
	}
	return &dataKey{gcm: gcm, aad: e.AAD}, nil
}

// Each chunk of the log, and each index that is not empty, is stored as
//
//	| IV | ciphertext | tag |
const (
	ivSize  = 12
	tagSize = 16
)

// A dataKey decrypts the objects of one segment.
type dataKey struct {
	gcm cipher.AEAD
	aad []byte
}

// decrypt writes the plaintext over the ciphertext.
func (k *dataKey) decrypt(stored []byte) ([]byte, error) {
	if len(stored) < ivSize+tagSize {
		return nil, corrupt("%d bytes are too few to be encrypted", len(stored))
	}
	iv, ciphertext := stored[:ivSize], stored[ivSize:]
	plain, err := k.gcm.Open(ciphertext[:0], iv, ciphertext, k.aad)
	if err != nil {
		return nil, corrupt("decrypting: %w", err)
	}
	return plain, nil
}
