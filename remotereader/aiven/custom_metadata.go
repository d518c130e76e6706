package aiven

import (
	"encoding/binary"
	"fmt"

	"github.com/ktier/ktier/remotereader"
)

// A place is where a segment's objects are: their key, less its suffix.
type place struct{ prefix, path string }

func (p place) stem() string { return p.prefix + p.path }

const (
	tagObjectPrefix = 1
	tagObjectKey    = 2
)

var errCustomMetadata = fmt.Errorf("custom metadata is not the Aiven plugin's: %w", remotereader.ErrCorrupt)

// parseCustomMetadata returns p with the parts that data records replaced.
// Every number is a uvarint:
//
//	data:   | field count | tag | payload length | payload | tag | ...
//	string: | length + 1 | UTF-8 |
func parseCustomMetadata(data []byte, p place) (place, error) {
	if len(data) == 0 {
		return p, nil
	}
	count, data, ok := cutUvarint(data)
	for ; ok && count > 0; count-- {
		var tag uint64
		var payload []byte
		tag, payload, data, ok = cutField(data)
		switch tag {
		case tagObjectPrefix:
			p.prefix, ok = compactString(payload)
		case tagObjectKey:
			p.path, ok = compactString(payload)
		}
	}
	if !ok || len(data) > 0 {
		return place{}, errCustomMetadata
	}
	return p, nil
}

func cutField(data []byte) (tag uint64, payload, rest []byte, ok bool) {
	tag, data, _ = cutUvarint(data)
	size, data, ok := cutUvarint(data)
	if !ok || size > uint64(len(data)) {
		return 0, nil, nil, false
	}
	return tag, data[:size], data[size:], true
}

func compactString(payload []byte) (string, bool) {
	size, text, ok := cutUvarint(payload)
	return string(text), ok && size == uint64(len(text))+1
}

func cutUvarint(data []byte) (value uint64, rest []byte, ok bool) {
	value, n := binary.Uvarint(data)
	if n <= 0 {
		return 0, nil, false
	}
	return value, data[n:], true
}
