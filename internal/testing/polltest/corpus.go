package polltest

import (
	"crypto/rsa"
	"testing"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
)

// CorpusReader returns a recorded cluster's layout over store, which holds its
// objects, or over a copy in memory if store is nil.
func CorpusReader(tb testing.TB, c *corpus.Cluster, store remotereader.Store) remotereader.SegmentLister {
	tb.Helper()
	if store == nil {
		memory := memstore.New()
		for key, data := range c.Objects {
			memory.Put(key, data)
		}
		store = memory
	}
	if c.Name == corpus.KafkaLocal {
		return kafkalocal.New(store, kafkalocal.Options{Prefix: c.Prefix})
	}
	keys := make(map[string]*rsa.PrivateKey)
	for id, pem := range c.KeyPEMs {
		var err error
		if keys[id], err = aiven.ParseKey(pem); err != nil {
			tb.Fatal(err)
		}
	}
	return aiven.New(store, aiven.Options{Prefix: c.Prefix, Keys: keys})
}
