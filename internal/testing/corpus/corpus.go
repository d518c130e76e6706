// Package corpus gives tests two clusters that real Kafka wrote: their buckets,
// their brokers' data, and digests of what Kafka's Java consumer read from them.
// testdata/README.md describes the topics.
package corpus

import (
	"archive/tar"
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ktier/ktier/internal/testing/corpus/internal/digest"
)

// The recorded clusters, each named for its bucket layout.
const (
	Aiven      = "aiven"
	KafkaLocal = "kafka-local"
)

// Names lists the recorded clusters.
var Names = []string{Aiven, KafkaLocal}

//go:embed testdata/*.tar.zst
var archives embed.FS

var loaders = map[string]func() (*Cluster, error){
	Aiven:      sync.OnceValues(func() (*Cluster, error) { return unpack(Aiven) }),
	KafkaLocal: sync.OnceValues(func() (*Cluster, error) { return unpack(KafkaLocal) }),
}

// A Cluster is one recording. All tests of a process share it, so clone a map
// or slice before changing it.
type Cluster struct {
	Name         string
	KafkaVersion string
	Layout       string
	Prefix       string // the plugin's key prefix, which the keys of Objects include

	Objects         map[string][]byte // the bucket, by key
	KeyPEMs         map[string][]byte // RSA private keys, by key ID
	BrokerFiles     map[string][]byte // the broker's data, by slash-separated path; its log folder is node1
	Topics          []Topic           // sorted by name
	MetadataRecords []MetadataRecord  // in offset order within each partition

	digests map[string]map[int32]digest.Partition
}

// A Topic is a recorded topic.
type Topic struct {
	Name       string
	Partitions []Partition // indexed by ID
}

// A Partition holds the offsets from LogStart up to End, which is exclusive.
// Those below LocalStart are in the bucket only.
type Partition struct {
	ID         int32
	LogStart   int64 `json:"log_start"`
	LocalStart int64 `json:"local_start"`
	End        int64 `json:"end"`
}

// A MetadataRecord is a record of __remote_log_metadata.
type MetadataRecord struct {
	Partition  int32
	Offset     int64
	Timestamp  int64 // in milliseconds
	Key, Value []byte
	Decoded    string // the toString of Kafka's own decoding of Value
}

// Load returns the cluster with one of the Names.
func Load(tb testing.TB, name string) *Cluster {
	tb.Helper()
	load, ok := loaders[name]
	if !ok {
		tb.Fatalf("no corpus %q, only %v", name, Names)
	}
	c, err := load()
	if err != nil {
		tb.Fatalf("corpus %s: %v", name, err)
	}
	return c
}

// Topic returns the named topic, and fails the test if there is none.
func (c *Cluster) Topic(tb testing.TB, name string) Topic {
	tb.Helper()
	i := slices.IndexFunc(c.Topics, func(t Topic) bool { return t.Name == name })
	if i < 0 {
		tb.Fatalf("corpus %s has no topic %q", c.Name, name)
	}
	return c.Topics[i]
}

// WriteBucket copies Objects into a new temporary folder and returns it.
func (c *Cluster) WriteBucket(tb testing.TB) string {
	tb.Helper()
	return writeFiles(tb, c.Objects)
}

// WriteBroker copies BrokerFiles into a new temporary folder and returns it.
func (c *Cluster) WriteBroker(tb testing.TB) string {
	tb.Helper()
	return writeFiles(tb, c.BrokerFiles)
}

func writeFiles(tb testing.TB, files map[string][]byte) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, data := range files {
		file := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			tb.Fatal(err)
		}
		if err := os.WriteFile(file, data, 0o644); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func unpack(name string) (*Cluster, error) {
	f, err := archives.Open("testdata/" + name + ".tar.zst")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	dec, err := zstd.NewReader(f, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer dec.Close()

	c := &Cluster{
		Name:        name,
		Objects:     map[string][]byte{},
		KeyPEMs:     map[string][]byte{},
		BrokerFiles: map[string][]byte{},
		digests:     map[string]map[int32]digest.Partition{},
	}
	for r := tar.NewReader(dec); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return c, nil
		}
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(r)
		if err == nil {
			err = c.add(h.Name, slices.Clip(data))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Name, err)
		}
	}
}

func (c *Cluster) add(file string, data []byte) error {
	switch kind, name, _ := strings.Cut(file, "/"); kind {
	case "bucket":
		c.Objects[name] = data
	case "broker":
		c.BrokerFiles[name] = data
	case "keys":
		c.KeyPEMs[name] = data
	case "digests":
		var partitions map[int32]digest.Partition
		if err := json.Unmarshal(data, &partitions); err != nil {
			return err
		}
		c.digests[name] = partitions
	case "metadata.jsonl":
		for line := range bytes.Lines(data) {
			var r MetadataRecord
			if err := json.Unmarshal(line, &r); err != nil {
				return err
			}
			c.MetadataRecords = append(c.MetadataRecords, r)
		}
	case "corpus.json":
		return c.addIndex(data)
	default:
		return errors.New("unexpected file")
	}
	return nil
}

func (c *Cluster) addIndex(data []byte) error {
	var index struct {
		Kafka, Layout, Prefix string
		Topics                map[string]map[int32]Partition
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return err
	}
	c.KafkaVersion, c.Layout, c.Prefix = index.Kafka, index.Layout, index.Prefix
	for _, name := range slices.Sorted(maps.Keys(index.Topics)) {
		t := Topic{Name: name}
		for _, id := range slices.Sorted(maps.Keys(index.Topics[name])) {
			p := index.Topics[name][id]
			p.ID = id
			t.Partitions = append(t.Partitions, p)
		}
		c.Topics = append(c.Topics, t)
	}
	return nil
}
