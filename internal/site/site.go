// Package site lets ktier's own code learn where one of its layouts was pointed,
// which their public interface does not say.
package site

import "github.com/ktier/ktier/remotereader"

// The layouts' names.
const (
	Aiven      = "aiven"
	KafkaLocal = "kafka-local"
	Pinterest  = "pinterest"
)

// A Site is a layout under a key prefix.
type Site struct {
	Store          remotereader.Store
	Layout, Prefix string
	EntropyBits    int
}

// A Mark is for a layout to embed. It adds nothing to the layout's API.
type Mark struct{ marked Site }

// Mark returns the mark of s.
func (s Site) Mark() Mark { return Mark{s} }

func (m Mark) site() Site { return m.marked }

// Of returns the site of a reader that has a Mark.
func Of(reader remotereader.RemoteStorageReader) (s Site, ok bool) {
	marked, ok := reader.(interface{ site() Site })
	if ok {
		s = marked.site()
	}
	return s, ok
}
