// Package layout has the names of ktier's layouts, and the settings that point one at a
// bucket. A layout is the way one broker plugin names and transforms a segment's files.
// The packages below this one hold the code that the layouts share.
package layout

import (
	"context"

	"github.com/ktier/ktier/remotereader"
)

// The layouts' names.
const (
	Aiven      = "aiven"
	KafkaLocal = "kafka-local"
	Pinterest  = "pinterest"
)

// Names has the commonest layout first.
var Names = []string{Aiven, KafkaLocal, Pinterest}

// A Reader is any of ktier's own layouts.
type Reader interface {
	remotereader.SegmentLister

	// ListPartitions returns every partition that has a folder in the bucket, in no order.
	ListPartitions(ctx context.Context) ([]remotereader.Partition, error)
}

// A Site says where a layout reads: its store, its name and its key prefix.
type Site struct {
	Store          remotereader.Store
	Layout, Prefix string
	EntropyBits    int
}

// A Mark records the Site that a layout's reader was made with. Each layout embeds one,
// so that SiteOf can recover the settings without the reader exporting them. If a topic
// is not found, they are where the search for the right prefix starts.
type Mark struct{ marked Site }

// Mark returns the mark of s.
func (s Site) Mark() Mark { return Mark{s} }

func (m Mark) site() Site { return m.marked }

// SiteOf returns the site of a reader that has a Mark.
func SiteOf(reader remotereader.RemoteStorageReader) (s Site, ok bool) {
	marked, ok := reader.(interface{ site() Site })
	if ok {
		s = marked.site()
	}
	return s, ok
}
