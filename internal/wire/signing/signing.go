// Package signing carries a request for a signed URL, and a gateway's answer, in tagged
// fields of Metadata. docs/kip-1248.md specifies them.
package signing

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/message"
)

// MinVersion is the first version of Metadata in which a gateway signs. A broker looks
// topics up by ID from then on.
const MinVersion = 12

const (
	tagKey       = 12480 // Metadata request: ObjectKey
	tagSignature = 12480 // Metadata response: SignedUrl
)

// A Signature is a gateway's answer to a request for an object's URL.
type Signature struct {
	// ErrorCode is Kafka's, and Message explains it. URL is set if it is 0.
	ErrorCode    int16
	Message, URL string
}

// SetKey asks for a signed URL of the object with this key.
func SetKey(req *kmsg.MetadataRequest, key string) { req.UnknownTags.Set(tagKey, []byte(key)) }

// Key returns the key for which req asks a URL, if it does.
func Key(req *kmsg.MetadataRequest) (key string, ok bool) {
	data, ok := message.Tag(&req.UnknownTags, tagKey)
	return string(data), ok
}

// SetSignature puts s in a reply.
func SetSignature(resp *kmsg.MetadataResponse, s Signature) {
	b := kbin.AppendCompactString(kbin.AppendInt16(nil, s.ErrorCode), s.Message)
	resp.UnknownTags.Set(tagSignature, kbin.AppendCompactString(b, s.URL))
}

// ParseSignature returns the signature in a reply, if it has one.
func ParseSignature(resp *kmsg.MetadataResponse) (s Signature, ok bool, err error) {
	data, ok := message.Tag(&resp.UnknownTags, tagSignature)
	if !ok {
		return Signature{}, false, nil
	}
	r := kbin.Reader{Src: data}
	s = Signature{ErrorCode: r.Int16(), Message: r.CompactString(), URL: r.CompactString()}
	if !r.Ok() || len(r.Src) > 0 {
		return Signature{}, false, errors.New("the gateway's signed URL is malformed")
	}
	return s, true, nil
}
