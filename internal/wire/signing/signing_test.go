package signing

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FuzzParseSignature expects whatever parses to survive being written and parsed again.
func FuzzParseSignature(f *testing.F) {
	f.Add([]byte("\x00\x00\x01\x04url"))
	f.Add([]byte("\x00\x1d\x03no\x01"))
	f.Add([]byte("\x00\x00\x7f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var resp kmsg.MetadataResponse
		resp.UnknownTags.Set(tagSignature, data)
		first, ok, err := ParseSignature(&resp)
		if ok != (err == nil) {
			t.Fatalf("found: %v, with the error %v", ok, err)
		}
		SetSignature(&resp, first)
		if again, ok, err := ParseSignature(&resp); again != first || !ok || err != nil {
			t.Errorf("%+v became %+v, %v", first, again, err)
		}
	})
}
