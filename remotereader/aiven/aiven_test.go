package aiven

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/ktier/ktier/internal/testing/layouttest"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/internal/testing/upload"
	"github.com/ktier/ktier/remotereader"
)

// forms returns a writer for each pair of transforms.
func forms(tb testing.TB, chunkSize int) map[string]upload.Aiven {
	key := &corpusKeys(tb)["k1"].PublicKey
	return map[string]upload.Aiven{
		"plain":    {ChunkSize: chunkSize},
		"zstd":     {ChunkSize: chunkSize, Compress: true},
		"aes":      {ChunkSize: chunkSize, KeyID: "k1", Key: key},
		"zstd+aes": {ChunkSize: chunkSize, Compress: true, KeyID: "k1", Key: key},
	}
}

func TestConcurrentReadsInBubbles(t *testing.T) {
	segment, files := layouttest.Segment(100, 200)
	keys := corpusKeys(t)
	for _, chunkSize := range []int{100, 5000, len(files.Log), 4 << 20} {
		for name, layout := range forms(t, chunkSize) {
			synctest.Test(t, func(t *testing.T) {
				store := memstore.New()
				objects := layouttest.Put(store, layout, segment, files)
				s := must(New(store, Options{Keys: keys}).Open(t.Context(), segment))
				before := store.BytesRead()
				got := make([]byte, len(files.Log))
				step := int(s.ChunkSize() * (20000/s.ChunkSize() + 1))
				var wg sync.WaitGroup
				for pos := 0; pos < len(got); pos += step {
					wg.Go(func() {
						if err := s.ReadLog(t.Context(), got[pos:min(pos+step, len(got))], int64(pos)); err != nil {
							t.Error(err)
						}
					})
				}
				wg.Wait()
				if !bytes.Equal(got, files.Log) {
					t.Errorf("%s in chunks of %d: wrong bytes", name, chunkSize)
				}
				if n := store.BytesRead() - before; n != int64(len(objects[0].Data)) {
					t.Errorf("%s in chunks of %d: downloaded %d bytes of %d", name, chunkSize, n, len(objects[0].Data))
				}
				layouttest.WantError(t, s.ReadLog(t.Context(), got, 1), remotereader.ErrCorrupt, s.Name())
				layouttest.WantError(t, s.ReadLog(t.Context(), got, -1), remotereader.ErrCorrupt, s.Name())
			})
		}
	}
}

func TestReadsInPlace(t *testing.T) {
	segment, files := layouttest.Segment(100, 50)
	keys, random := corpusKeys(t), rand.New(rand.NewPCG(1, 2))
	for name, layout := range forms(t, 300) {
		store := memstore.New()
		layouttest.Put(store, layout, segment, files)
		s := must(New(store, Options{Keys: keys}).Open(t.Context(), segment)).(remotereader.InPlaceReader)
		moved := 0
		for range 500 {
			pos := random.IntN(len(files.Log))
			n := 1 + random.IntN(min(len(files.Log)-pos, 2000))
			p := make([]byte, n, n+random.IntN(1000))
			got, err := s.ReadLogInPlace(t.Context(), p, int64(pos))
			if err != nil || !bytes.Equal(got, files.Log[pos:pos+n]) {
				t.Fatalf("%s: wrong %d bytes at %d, with room for %d: %v", name, n, pos, cap(p), err)
			}
			if &got[0] != &p[0] {
				moved++
			}
		}
		if (moved > 0) != (name == "aes") {
			t.Errorf("%s: %d reads were decrypted in place", name, moved)
		}
	}
}

func TestBadManifests(t *testing.T) {
	const fixed, variable = "aes", "zstd"
	corrupt, unsupported := remotereader.ErrCorrupt, remotereader.ErrUnsupported
	segment, files := layouttest.Segment(100, 10)
	layouts, keys := forms(t, 1000), corpusKeys(t)
	for _, test := range []struct {
		form, pattern, replacement string
		kind                       error
		text                       string
	}{
		{fixed, `.*`, `{"version":"2","chunkIndex":7}`, unsupported, `version is "2"`},
		{fixed, `"version":"1"`, `"version":1`, unsupported, "version is 1"},
		{fixed, `"version"`, `"v"`, corrupt, "no version"},
		{fixed, `.*`, `PFA1`, corrupt, "not a JSON object"},
		{fixed, `}$`, ``, corrupt, "cut short"},
		{fixed, `$`, `}`, corrupt, "manifest"},
		{fixed, `$`, strings.Repeat(" ", maxManifestBytes), unsupported, "limit"},
		{fixed, `segmentIndexes`, `x`, unsupported, "no segmentIndexes"},
		{fixed, `remoteLogSegmentMetadata`, `x`, unsupported, "no remoteLogSegmentMetadata"},
		{fixed, `k1:`, ``, unsupported, "no key ID"},
		{fixed, `k1:`, `k1:!`, corrupt, "dataKey"},
		{fixed, `"aad"`, `"x"`, corrupt, "aad"},
		{fixed, `"encryption"`, `"x"`, corrupt, "stored in 1028"},
		{fixed, `maxTimestampMs`, `x`, corrupt, "lacks"},
		{fixed, `"id":"....`, `"id":"AAAA`, corrupt, "of segment"},
		{fixed, `"topicId":"....`, `"topicId":"AAAA`, corrupt, "of topic ID"},
		{fixed, `"partition":7`, `"partition":8`, corrupt, "of partition 8"},
		{fixed, `"startOffset":100`, `"startOffset":101`, corrupt, "starts at offset 101"},
		{fixed, `"endOffset":119`, `"endOffset":120`, corrupt, "ends at offset 120"},
		{fixed, `"endOffset":119`, `"endOffset":99`, corrupt, "offsets 100 to 99"},
		{fixed, `"originalFileSize":\d+`, `"originalFileSize":5`, corrupt, "log of 5 bytes"},
		{fixed, `"originalChunkSize":1000`, `"originalChunkSize":0`, corrupt, "chunk size is 0"},
		{fixed, `"finalTransformedChunkSize":\d+`, `"finalTransformedChunkSize":1`, corrupt, "last chunk"},
		{fixed, `"position":0`, `"position":-1`, corrupt, "position -1"},
		{fixed, `"fixed"`, `"striped"`, unsupported, "striped"},
		{fixed, `"compression":false`, `"compression":true`, corrupt, "compression is true"},
		{variable, `"originalChunkSize":1000`, `"originalChunkSize":900`, corrupt, "chunk table"},
		{variable, `KLUv`, `AAAA`, corrupt, "table of"},
	} {
		t.Run(test.text, func(t *testing.T) {
			store := memstore.New()
			object := layouttest.Put(store, layouts[test.form], segment, files)[2]
			store.Put(object.Key, regexp.MustCompile(test.pattern).ReplaceAllLiteral(object.Data, []byte(test.replacement)))
			_, err := New(store, Options{Keys: keys}).Open(t.Context(), segment)
			layouttest.WantError(t, err, test.kind, test.text, object.Key)
		})
	}
}

func TestMissingObjects(t *testing.T) {
	segment, files := layouttest.Segment(100, 10)
	store := memstore.New()
	objects := layouttest.Put(store, upload.Aiven{Prefix: "ts/"}, segment, files)
	_, err := New(store, Options{Prefix: "ts"}).Open(t.Context(), segment)
	layouttest.WantError(t, err, remotereader.ErrMissing, "Iceberg", `prefix "ts"`, "tsorders-")

	s := must(New(store, Options{Prefix: "ts/"}).Open(t.Context(), segment))
	store.Delete(objects[0].Key)
	store.Delete(objects[1].Key)
	layouttest.WantError(t, s.ReadLog(t.Context(), make([]byte, 1), 0), remotereader.ErrMissing, objects[0].Key)
	_, err = s.ReadIndex(t.Context(), remotereader.TimeIndex)
	layouttest.WantError(t, err, remotereader.ErrMissing, objects[1].Key)
}

func TestDeniedUnderOnePrefix(t *testing.T) {
	segment, files := layouttest.Segment(100, 10)
	segment.CustomMetadata = []byte("\x01\x01\x05\x05old/")
	for _, denied := range []string{"old/", "new/"} {
		store := memstore.New()
		reader := New(memstore.Faulty(store, func(key string, _, _ int64) memstore.Fault {
			if strings.HasPrefix(key, denied) {
				return memstore.Fault{Err: remotereader.ErrDenied}
			}
			return memstore.Fault{}
		}), Options{Prefix: "new/"})
		_, err := reader.Open(t.Context(), segment)
		layouttest.WantError(t, err, remotereader.ErrDenied, denied)

		layouttest.Put(store, upload.Aiven{Prefix: "old/"}, segment, files)
		layouttest.Put(store, upload.Aiven{Prefix: "new/"}, segment, files)
		if _, err := reader.Open(t.Context(), segment); err != nil {
			t.Errorf("with %s denied: %v", denied, err)
		}
	}
}

func TestTransactionIndexIsEmptyOnlyIfStated(t *testing.T) {
	segment, files := layouttest.Segment(100, 10)
	for field, kind := range map[string]error{
		`"transaction":null`:                            nil,
		`"transaction":{"position":9,"size":0}`:         nil,
		`"other":null`:                                  remotereader.ErrMissing,
		`"transaction":{"position":9000,"size":34}`:     remotereader.ErrCorrupt,
		`"transaction":{"position":0,"size":5}`:         remotereader.ErrCorrupt,
		`"transaction":{"position":0,"size":900000000}`: remotereader.ErrUnsupported,
	} {
		store := memstore.New()
		object := layouttest.Put(store, forms(t, 1000)["aes"], segment, files)[2]
		store.Put(object.Key, bytes.Replace(object.Data, []byte(`"transaction":null`), []byte(field), 1))
		reader := New(store, Options{Keys: corpusKeys(t)})
		data, err := must(reader.Open(t.Context(), segment)).ReadIndex(t.Context(), remotereader.TransactionIndex)
		if len(data) > 0 || !errors.Is(err, kind) {
			t.Errorf("%s: got %d bytes and %v, want %v", field, len(data), err, kind)
		}
		if got := must(reader.Describe(t.Context(), segment)).TxnIndexEmpty; got != (kind == nil) {
			t.Errorf("%s: TxnIndexEmpty is %t", field, got)
		}
	}
}

func TestDamagedChunks(t *testing.T) {
	segment, files := layouttest.Segment(100, 10)
	for name, layout := range forms(t, 1000) {
		store := memstore.New()
		log := layouttest.Put(store, layout, segment, files)[0]
		s := must(New(store, Options{Keys: corpusKeys(t)}).Open(t.Context(), segment))
		p := make([]byte, segment.Size)

		store.Put(log.Key, log.Data[:len(log.Data)-1])
		layouttest.WantError(t, s.ReadLog(t.Context(), p, 0), remotereader.ErrCorrupt, log.Key)
		if name != "plain" {
			store.Put(log.Key, slices.Concat([]byte{^log.Data[0]}, log.Data[1:]))
			layouttest.WantError(t, s.ReadLog(t.Context(), p, 0), remotereader.ErrCorrupt, log.Key, "chunk 0")
		}
	}
}

func TestChunkOfWrongSizeStaysInBounds(t *testing.T) {
	s := &segmentReader{reader: New(memstore.New(), Options{}), compressed: true}
	for _, size := range []int{999, 1001, 4 << 20} {
		frame := upload.Aiven{Compress: true}.Objects(remotereader.Segment{}, upload.Files{Log: bytes.Repeat([]byte{1}, size)})[0].Data
		buf := make([]byte, 2000)
		layouttest.WantError(t, s.inflate(buf[:1000], frame), remotereader.ErrCorrupt)
		if slices.Max(buf[1000:]) != 0 {
			t.Errorf("a chunk of %d bytes was written past its place", size)
		}
	}
}

func TestParseKey(t *testing.T) {
	key := corpusKeys(t)["k1"]
	pkcs1 := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	if got, err := ParseKey(pkcs1); err != nil || !got.Equal(key) {
		t.Errorf("PKCS#1: %v", err)
	}
	public := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(&key.PublicKey))})
	for text, data := range map[string][]byte{"PUBLIC KEY": public, "not in PEM form": []byte("hello")} {
		if _, err := ParseKey(data); !strings.Contains(fmt.Sprint(err), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func BenchmarkReadLog(b *testing.B) {
	const chunkSize = 4 << 20
	segment, files := layouttest.Segment(0, 17000)
	for _, name := range []string{"plain", "aes", "zstd", "zstd+aes"} {
		store := memstore.New()
		layouttest.Put(store, forms(b, chunkSize)[name], segment, files)
		s := must(New(store, Options{Keys: corpusKeys(b)}).Open(b.Context(), segment))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(chunkSize)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				p := make([]byte, chunkSize)
				for i := int64(0); pb.Next(); i++ {
					if err := s.ReadLog(b.Context(), p, i%(segment.Size/chunkSize)*chunkSize); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}
