package target

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A ProducerID is an idempotent producer. Its JSON form is stored.
type ProducerID struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// NewProducerID returns an idempotent producer that belongs to no transactional ID.
func (c *Cluster) NewProducerID(ctx context.Context) (id *ProducerID, err error) {
	err = c.Retry(ctx, "getting a producer ID", func(ctx context.Context) error {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, c.client)
		if err != nil {
			return err
		}
		id = &ProducerID{resp.ProducerID, resp.ProducerEpoch}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	return id, err
}

// A Sequence numbers a producer's records in one partition. After the largest int32 comes 0.
type Sequence int32

// Plus returns the sequence that is so many records later.
func (s Sequence) Plus(records int32) Sequence { return (s + Sequence(records)) & math.MaxInt32 }

// Since returns how many records s is after earlier, or a negative number if it is before it.
func (s Sequence) Since(earlier Sequence) int32 { return int32(s-earlier) << 1 >> 1 }
