// Package layouts opens any of ktier's layouts by name, and finds the one that
// holds a topic.
package layouts

import (
	"crypto/rsa"

	"github.com/ktier/ktier/internal/site"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/pinterest"
)

// Names has the commonest layout first.
var Names = []string{site.Aiven, site.KafkaLocal, site.Pinterest}

// Open returns a reader of the site. It makes no request.
func Open(s site.Site, keys map[string]*rsa.PrivateKey, retry remotereader.RetryPolicy) (remotereader.SegmentLister, error) {
	switch s.Layout {
	case site.KafkaLocal:
		return kafkalocal.New(s.Store, kafkalocal.Options{Prefix: s.Prefix, Retry: retry}), nil
	case site.Pinterest:
		return pinterest.New(s.Store, pinterest.Options{Prefix: s.Prefix, EntropyBits: s.EntropyBits, Retry: retry})
	}
	return aiven.New(s.Store, aiven.Options{Prefix: s.Prefix, Keys: keys, Retry: retry}), nil
}
