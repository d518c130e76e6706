// Package byname opens any of ktier's layouts by its name.
package byname

import (
	"crypto/rsa"

	"github.com/ktier/ktier/internal/layout"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/kafkalocal"
	"github.com/ktier/ktier/remotereader/pinterest"
)

// Open returns a reader of the site. It makes no request.
func Open(s layout.Site, keys map[string]*rsa.PrivateKey, retry remotereader.RetryPolicy) (layout.Reader, error) {
	switch s.Layout {
	case layout.KafkaLocal:
		return kafkalocal.New(s.Store, kafkalocal.Options{Prefix: s.Prefix, Retry: retry}), nil
	case layout.Pinterest:
		return pinterest.New(s.Store, pinterest.Options{Prefix: s.Prefix, EntropyBits: s.EntropyBits, Retry: retry})
	}
	return aiven.New(s.Store, aiven.Options{Prefix: s.Prefix, Keys: keys, Retry: retry}), nil
}
