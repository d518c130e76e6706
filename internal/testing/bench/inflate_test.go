//go:build linux

package bench

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rsa"
	"crypto/sha3"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/ktier/ktier/remotereader/aiven"
)

// A manifest is what inflateAlone needs of the Aiven plugin's.
type manifest struct {
	ChunkIndex struct{ TransformedChunks []byte }
	Encryption *struct {
		DataKey string
		AAD     []byte
	}
}

// inflateAlone is the speed of the cipher and the codec. It decrypts and inflates the chunks
// of the Aiven logs in the folder r.Storage on every core, with no network, copy or check.
func inflateAlone(r role) error {
	paths, err := filepath.Glob(filepath.Join(r.Storage, "*", "*", "*.log"))
	if err != nil || len(paths) == 0 {
		return errors.Join(errors.New("no logs"), err)
	}
	pemKey, _ := os.ReadFile(r.KeyFile)
	key, keyErr := aiven.ParseKey(pemKey)
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0))
	if err := errors.Join(keyErr, err); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, path := range paths {
		group.Go(func() error { return inflateLog(decoder, key, path) })
	}
	return group.Wait()
}

func inflateLog(decoder *zstd.Decoder, key *rsa.PrivateKey, path string) error {
	var m manifest
	raw, _ := os.ReadFile(strings.TrimSuffix(path, ".log") + ".rsm-manifest")
	if err := json.Unmarshal(raw, &m); err != nil {
		return err
	}
	packed, sizesErr := decoder.DecodeAll(m.ChunkIndex.TransformedChunks, nil)
	gcm, keyErr := m.cipher(key)
	file, err := os.Open(path)
	if err := errors.Join(sizesErr, keyErr, err); err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	stored, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED|syscall.MAP_POPULATE)
	if err != nil {
		return err
	}
	var decrypted, inflated []byte
	rest := stored
	for _, size := range unpackSizes(packed) {
		frame := rest[:size]
		if rest = rest[size:]; gcm != nil {
			if decrypted, err = gcm.Open(decrypted[:0], nil, frame, m.Encryption.AAD); err != nil {
				return err
			}
			frame = decrypted
		}
		if inflated, err = decoder.DecodeAll(frame, inflated[:0]); err != nil {
			return err
		}
	}
	return syscall.Munmap(stored)
}

// cipher returns nil if the segment is not encrypted.
func (m manifest) cipher(key *rsa.PrivateKey) (cipher.AEAD, error) {
	if m.Encryption == nil {
		return nil, nil
	}
	_, text, _ := strings.Cut(m.Encryption.DataKey, ":")
	wrapped, _ := base64.StdEncoding.DecodeString(text)
	secret, err := rsa.DecryptOAEP(sha3.New512(), nil, key, wrapped, nil)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// unpackSizes reads the stored sizes of a log's chunks:
//
//	count | base | width | each but the last, less base | the last
func unpackSizes(packed []byte) (sizes []int) {
	for i := range int(binary.BigEndian.Uint32(packed)) - 1 {
		width, size := int(packed[8]), 0
		for _, b := range packed[9+i*width:][:width] {
			size = size<<8 | int(b)
		}
		sizes = append(sizes, int(binary.BigEndian.Uint32(packed[4:]))+size)
	}
	return append(sizes, int(binary.BigEndian.Uint32(packed[len(packed)-4:])))
}
