package kip1248

import (
	"bytes"
	"encoding/hex"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/message"
	"github.com/ktier/ktier/remotereader"
)

var example = Location{
	SegmentID:      remotereader.UUID{0xd2, 0xb7, 0xe4, 0xa0, 0x9c, 0x3f, 0x4d, 0x15, 0x8e, 0x6a, 0x1b, 0x5c, 0x47, 0xf0, 0x9d, 0x32},
	CustomMetadata: []byte{0xca, 0xfe},
	Format:         FormatApacheKafkaV1,
	StartOffset:    1000, EndOffset: 1999, Size: 1 << 20, MaxTimestamp: 1700000000000,
	LastOffset: 1799, Position: 520192,
}

// documented returns the bytes of one of the manual's examples.
func documented(t *testing.T, name string) []byte {
	t.Helper()
	page, err := os.ReadFile("../../../docs/kip-1248.md")
	if err != nil {
		t.Fatal(err)
	}
	_, block, _ := strings.Cut(string(page), "```text "+name)
	block, _, _ = strings.Cut(block, "```")
	b, err := hex.DecodeString(regexp.MustCompile(`#.*|\s`).ReplaceAllString(block, ""))
	if err != nil || len(b) == 0 {
		t.Fatalf("example %q is missing or not hexadecimal: %v", name, err)
	}
	return b
}

func encoded(l Location) []byte {
	var p kmsg.FetchResponseTopicPartition
	SetLocation(&p, l)
	data, _ := message.Tag(&p.UnknownTags, tagLocation)
	return data
}

func parse(data []byte) (Location, bool, error) {
	var p kmsg.FetchResponseTopicPartition
	p.UnknownTags.Set(tagLocation, data)
	return ParseLocation(&p)
}

func TestDocumentedRequest(t *testing.T) {
	for version := int16(12); version <= 18; version++ {
		req := kmsg.NewPtrFetchRequest()
		req.Version = version
		SetRequest(req, FormatApacheKafkaV1)
		wire := req.AppendTo(nil)
		if want := documented(t, "request"); !bytes.HasSuffix(wire, want) {
			t.Errorf("v%d is %x, want it to end in %x", version, wire, want)
		}
		got := kmsg.FetchRequest{Version: version}
		if err := got.ReadFrom(wire); err != nil {
			t.Fatal(err)
		}
		if formats, requested, err := ParseRequest(&got); !slices.Equal(formats, []string{FormatApacheKafkaV1}) || !requested || err != nil {
			t.Errorf("v%d: got %q, %v, %v", version, formats, requested, err)
		}
	}
}

func TestDocumentedResponse(t *testing.T) {
	for version := int16(12); version <= 18; version++ {
		p := kmsg.NewFetchResponseTopicPartition()
		SetLocation(&p, example)
		resp := kmsg.FetchResponse{Version: version, Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{p}}}}
		Announce(&resp)
		wire := resp.AppendTo(nil)
		topicTags := []byte{0}
		if want := slices.Concat(documented(t, "partition"), topicTags, documented(t, "response")); !bytes.HasSuffix(wire, want) {
			t.Errorf("v%d is %x, want it to end in %x", version, wire, want)
		}
		got := kmsg.FetchResponse{Version: version}
		if err := got.ReadFrom(wire); err != nil {
			t.Fatal(err)
		}
		announced := Announced(&got)
		l, ok, err := ParseLocation(&got.Topics[0].Partitions[0])
		clear(wire)
		if !announced || !ok || err != nil || !reflect.DeepEqual(l, example) {
			t.Errorf("v%d: got %+v, %v, %v, announced %v", version, l, ok, err, announced)
		}
	}
}

func TestUntagged(t *testing.T) {
	_, requested, reqErr := ParseRequest(&kmsg.FetchRequest{})
	_, located, locErr := ParseLocation(&kmsg.FetchResponseTopicPartition{})
	if announced := Announced(&kmsg.FetchResponse{}); requested || located || announced || reqErr != nil || locErr != nil {
		t.Errorf("requested %v (%v), located %v (%v), announced %v", requested, reqErr, located, locErr, announced)
	}
}

func TestMalformedRequest(t *testing.T) {
	for _, c := range []struct{ flag, list string }{{"", "\x01"}, {"\x01\x01", "\x01"}, {"\x01", ""}, {"\x01", "\x02\x05a"}, {"\x01", "\x01x"}, {"\x01", "\xff\xff\xff\xff\x07"}} {
		var req kmsg.FetchRequest
		req.UnknownTags.Set(tagRequested, []byte(c.flag))
		req.UnknownTags.Set(tagFormats, []byte(c.list))
		if _, requested, err := ParseRequest(&req); requested || err == nil {
			t.Errorf("%q was accepted", c)
		}
	}
}

func TestMalformedLocation(t *testing.T) {
	data := encoded(example)
	bad := [][]byte{append(slices.Clone(data), 0)}
	for n := range data {
		bad = append(bad, data[:n])
	}
	for _, l := range []Location{{StartOffset: -1}, {StartOffset: 5, LastOffset: 4, EndOffset: 9}, {LastOffset: 10, EndOffset: 9}, {Size: -1}} {
		bad = append(bad, encoded(l))
	}
	for _, data := range bad {
		if _, ok, err := parse(data); ok || err == nil {
			t.Errorf("%x was accepted", data)
		}
	}
}

func TestLocationSkipsUnknownTags(t *testing.T) {
	data := encoded(example)
	data = append(data[:len(data)-1], 1, 9, 2, 0xab, 0xcd)
	if l, _, err := parse(data); err != nil || !reflect.DeepEqual(l, example) {
		t.Errorf("got %+v, %v", l, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(encoded(example))
	f.Add(encoded(Location{}))
	f.Add([]byte("\x03\x02a\x03bc"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if l, ok, _ := parse(data); ok {
			if again, _, err := parse(encoded(l)); err != nil || !reflect.DeepEqual(again, l) {
				t.Fatalf("%+v came back as %+v, %v", l, again, err)
			}
		}
		var req kmsg.FetchRequest
		SetRequest(&req)
		req.UnknownTags.Set(tagFormats, data)
		if formats, ok, _ := ParseRequest(&req); ok {
			SetRequest(&req, formats...)
			if again, _, err := ParseRequest(&req); err != nil || !slices.Equal(again, formats) {
				t.Fatalf("%q came back as %q, %v", formats, again, err)
			}
		}
	})
}
