package kip1248

import "github.com/twmb/franz-go/pkg/kmsg"

// These tags are not in the KIP. They are between ktier's consumer and its gateway.
const (
	tagLocationOnly          = 12482 // request: LocationOnly
	tagExactAborted          = 12483 // request: ExactAbortedTransactions
	tagLocationOnlySupported = 12481 // response: LocationOnlySupported
)

// SetLocationOnly adds to [SetRequest] that the client wants no records, and needs no
// aborted list since it can decide transactions itself.
func SetLocationOnly(req *kmsg.FetchRequest) { req.UnknownTags.Set(tagLocationOnly, []byte{1}) }

// LocationOnly reports whether req has the flag of [SetLocationOnly].
func LocationOnly(req *kmsg.FetchRequest) bool { return isSet(&req.UnknownTags, tagLocationOnly) }

// AnnounceLocationOnly marks resp as coming from a server that obeys [SetLocationOnly].
func AnnounceLocationOnly(resp *kmsg.FetchResponse) {
	resp.UnknownTags.Set(tagLocationOnlySupported, []byte{1})
}

// AnnouncedLocationOnly reports whether resp has the mark of [AnnounceLocationOnly].
func AnnouncedLocationOnly(resp *kmsg.FetchResponse) bool {
	return isSet(&resp.UnknownTags, tagLocationOnlySupported)
}

// SetExactAborted asks for records only with a broker's own aborted list, which also has
// the transactions that merely span them, each with its true first offset.
func SetExactAborted(req *kmsg.FetchRequest) { req.UnknownTags.Set(tagExactAborted, []byte{1}) }

// ExactAborted reports whether req has the flag of [SetExactAborted].
func ExactAborted(req *kmsg.FetchRequest) bool { return isSet(&req.UnknownTags, tagExactAborted) }

// Strip takes all of this package's tags out of req.
func Strip(req *kmsg.FetchRequest) {
	var rest kmsg.Tags
	req.UnknownTags.Each(func(tag uint32, data []byte) {
		if tag < tagRequested || tag > tagExactAborted {
			rest.Set(tag, data)
		}
	})
	req.UnknownTags = rest
}
