package consumer

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type offsetKind int

const (
	atExact offsetKind = iota
	atStart
	atEnd
	atTime
	atLookback
	atRewind
	atCommitted
)

// A place is a kgo.Offset taken apart. That type has no getters: its JSON form
// gives the numbers, and comparing it with its own variants gives the rest.
type place struct {
	kind     offsetKind
	at       int64 // an offset, or milliseconds
	relative int64
	epoch    int32
	back     time.Duration
	noReset  bool
}

func describe(o kgo.Offset) place {
	var fields struct {
		At, Relative int64
		Epoch        int32
		Lookback     string
	}
	raw, _ := o.MarshalJSON()        // it cannot fail
	_ = json.Unmarshal(raw, &fields) // nor can this, on what it wrote
	p := place{at: fields.At, relative: fields.Relative, epoch: fields.Epoch, noReset: o.AtCommitted().At(0) == o.At(0)}
	switch {
	case fields.Lookback != "":
		p.kind = atLookback
		if p.back, _ = time.ParseDuration(fields.Lookback); p.at == kgo.RewindOffset(0).EpochOffset().Offset {
			p.kind = atRewind
		}
	case o == o.AfterMilli(p.at):
		p.kind = atTime
	case o == o.AtCommitted():
		p.kind = atCommitted
	case p.at == -2:
		p.kind = atStart
	case p.at == -1:
		p.kind = atEnd
	default:
		p.at, p.relative = max(p.at+p.relative, 0), 0
	}
	return p
}

func exactly(o kgo.EpochOffset) place { return place{at: o.Offset, epoch: o.Epoch} }

// isPlace is false for the kinds that mean nothing without a consumer's history.
func (p place) isPlace() bool { return p.kind != atCommitted && p.kind != atRewind }
