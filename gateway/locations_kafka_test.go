package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/polltest"
	"github.com/ktier/ktier/internal/testing/realkafka"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/file"
	"github.com/ktier/ktier/remotereader/signedurl"
)

// The broker's own tier is empty, so a remote read would fail.
func TestAUserOfRealKafkaReadsByLocationsAndSignedURLs(t *testing.T) {
	realkafka.Require(t)
	c := corpus.Load(t, corpus.Aiven)
	b := realkafka.Start(t, realkafka.Options{Corpus: c, ACLs: true})
	folder := c.WriteBucket(t)
	bucket := httptest.NewServer(http.FileServer(http.Dir(folder)))
	defer bucket.Close()
	firstKey := make(chan string, 1)
	g := open(t, polltest.CorpusReader(t, c, file.New(folder)), Config{
		Brokers: b.Opts(),
		SignURL: func(_ context.Context, key string, _ time.Duration) (string, error) {
			select {
			case firstKey <- key:
			default:
			}
			return bucket.URL + "/" + key, nil
		},
	})
	through := append(b.UserOpts(), kgo.Dialer(g.Dial))
	sign := signerThrough(t, through...)
	store := signedurl.New(sign, signedurl.Options{})
	defer store.Close()

	one := *c
	one.Topics = []corpus.Topic{c.Topic(t, "txn")}
	b.Allow(t, kadm.OpRead, realkafka.Topic("txn"))
	checkByLocations(t, &one, polltest.CorpusReader(t, c, store), through)
	if s := g.Stats(); s.StorageBytes+s.FallbackBytes > 0 {
		t.Errorf("tiered bytes went through the gateway: %+v", s)
	}

	key := <-firstKey
	expectDenied := func(when string) {
		if url, err := sign(t.Context(), key); url != "" || !errors.Is(err, remotereader.ErrDenied) {
			t.Errorf("%s: %q, %v", when, url, err)
		}
	}
	b.Revoke(t, kadm.OpRead, realkafka.Topic("txn"))
	expectDenied("after a revoke")
	b.Allow(t, kadm.OpDescribe, realkafka.Topic("txn"))
	expectDenied("with Describe alone")
}
