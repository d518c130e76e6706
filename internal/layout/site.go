// Package layout has the names of ktier's layouts, and the settings that point one at
// a bucket. The packages below it hold the code that the layouts share.
package layout

import "github.com/ktier/ktier/remotereader"

// The layouts' names.
const (
	Aiven      = "aiven"
	KafkaLocal = "kafka-local"
	Pinterest  = "pinterest"
)

// Names has the commonest layout first.
var Names = []string{Aiven, KafkaLocal, Pinterest}

// A Site is a layout under a key prefix.
type Site struct {
	Store          remotereader.Store
	Layout, Prefix string
	EntropyBits    int
}

// A Mark is embedded by each layout, so that a search for a misplaced topic can start
// from its Site. It adds nothing to the layout's API.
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
