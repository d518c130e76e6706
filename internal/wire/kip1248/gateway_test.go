package kip1248

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ktier/ktier/internal/wire/message"
)

func TestStripLeavesOnlyOtherTags(t *testing.T) {
	var req kmsg.FetchRequest
	req.UnknownTags.Set(99, nil)
	SetRequest(&req, FormatApacheKafkaV1)
	SetLocationOnly(&req)
	SetExactAborted(&req)
	if !LocationOnly(&req) || !ExactAborted(&req) {
		t.Fatal("a flag was not set")
	}
	Strip(&req)
	if _, kept := message.Tag(&req.UnknownTags, 99); !kept || req.UnknownTags.Len() != 1 {
		t.Errorf("left %+v", req.UnknownTags)
	}
}

func TestALocationsFlagsSurvive(t *testing.T) {
	for _, want := range []Location{{Position: -1, AbortedOmitted: true}, {TxnIndexEmpty: true}, {AbortedOmitted: true, TxnIndexEmpty: true}} {
		var p kmsg.FetchResponseTopicPartition
		SetLocation(&p, want)
		if got, _, err := ParseLocation(&p); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}
