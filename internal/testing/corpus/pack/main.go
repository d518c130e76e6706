// Command pack rebuilds the archives that package corpus embeds.
//
//	go run ./internal/testing/corpus/pack RECORDING internal/testing/corpus/testdata
//
// The README in that testdata folder says what RECORDING holds.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: pack RECORDING OUTPUT_DIR")
	}
	found, err := fs.Glob(os.DirFS(os.Args[1]), "*/corpus.json")
	if err != nil || len(found) == 0 {
		log.Fatalf("no folder of %s holds a corpus.json", os.Args[1])
	}
	for _, file := range found {
		name := path.Dir(file)
		files, err := collect(os.DirFS(filepath.Join(os.Args[1], name)))
		if err == nil {
			err = writeArchive(filepath.Join(os.Args[2], name+".tar.zst"), files)
		}
		if err != nil {
			log.Fatalf("%s: %v", name, err)
		}
	}
}

// collect returns the files of one cluster's archive.
func collect(src fs.FS) (map[string][]byte, error) {
	index, err := fs.ReadFile(src, "corpus.json")
	if err != nil {
		return nil, err
	}
	var cluster struct {
		Keys   []string
		Topics map[string]json.RawMessage
	}
	if err := json.Unmarshal(index, &cluster); err != nil {
		return nil, fmt.Errorf("corpus.json: %w", err)
	}
	files := map[string][]byte{"corpus.json": index}
	for _, id := range cluster.Keys {
		if files["keys/"+id], err = fs.ReadFile(src, "test-key-"+id+".pem"); err != nil {
			return nil, err
		}
	}
	for topic := range cluster.Topics {
		if files["digests/"+topic], err = digestTopic(src, topic); err != nil {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
	}
	if files["metadata.jsonl"], err = gunzip(src, "expected/__remote_log_metadata.jsonl.gz"); err != nil {
		return nil, err
	}
	if err := addBroker(files, src); err != nil {
		return nil, err
	}
	return files, fs.WalkDir(src, "bucket", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[name], err = fs.ReadFile(src, name)
		}
		return err
	})
}

func addBroker(files map[string][]byte, src fs.FS) error {
	data, err := gunzip(src, "broker.tar.gz")
	if err != nil {
		return err
	}
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && h.Typeflag == tar.TypeReg {
			files["broker/"+h.Name], err = io.ReadAll(r)
		}
		if err != nil {
			return fmt.Errorf("broker.tar.gz: %w", err)
		}
	}
}

func gunzip(src fs.FS, name string) ([]byte, error) {
	f, err := src.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r, err := gzip.NewReader(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return io.ReadAll(r)
}

func writeArchive(file string, files map[string][]byte) error {
	var plain bytes.Buffer
	w := tar.NewWriter(&plain)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}); err != nil {
			return err
		}
		if _, err := w.Write(files[name]); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	// The window spans the archive, since overlapping segments repeat each other.
	enc, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(16<<20))
	if err != nil {
		return err
	}
	return os.WriteFile(file, enc.EncodeAll(plain.Bytes(), nil), 0o644)
}
