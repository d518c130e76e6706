package franz

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier"
)

// An Offset is the contents of a kgo.Offset, whose own fields are private.
type Offset struct {
	tier.Place
	Epoch   int32
	NoReset bool

	// AtCommitted and Rewind mark the two kinds of offset that the log alone cannot
	// resolve, since they depend on what was committed or consumed. A rewind goes back
	// by Place.Back from the timestamp of the last record consumed.
	AtCommitted, Rewind bool
}

// Describe takes a kgo.Offset apart. That type has no getters: its JSON form gives the
// numbers, and comparing it with its own variants gives the rest.
func Describe(o kgo.Offset) Offset {
	var fields struct {
		At, Relative int64
		Epoch        int32
		Lookback     string
	}
	raw, _ := o.MarshalJSON()        // it cannot fail
	_ = json.Unmarshal(raw, &fields) // nor can this, on what it wrote
	d := Offset{Place: tier.Place{At: fields.At, Relative: fields.Relative}, Epoch: fields.Epoch, NoReset: o.AtCommitted().At(0) == o.At(0)}
	switch {
	case fields.Lookback != "":
		d.Kind, d.Rewind = tier.AtLookback, d.At == kgo.RewindOffset(0).EpochOffset().Offset
		d.Back, _ = time.ParseDuration(fields.Lookback)
	case o == o.AfterMilli(d.At):
		d.Kind = tier.AtTime
	case o == o.AtCommitted():
		d.Kind, d.AtCommitted = tier.AtEnd, true
	case d.At == -2:
		d.Kind = tier.AtStart
	case d.At == -1:
		d.Kind = tier.AtEnd
	default:
		d.At, d.Relative = max(d.At+d.Relative, 0), 0
	}
	return d
}

// Exactly returns the Offset of a position.
func Exactly(o kgo.EpochOffset) Offset {
	return Offset{Place: tier.Place{At: o.Offset}, Epoch: o.Epoch}
}

// IsPlace reports whether the offset means anything without a consumer's history.
func (o Offset) IsPlace() bool { return !o.AtCommitted && !o.Rewind }
