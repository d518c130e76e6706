package consumer

import (
	"maps"
	"sync/atomic"
	"weak"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/pipeline"
)

// A loan is the reference count of a chunk, a run of records decoded from storage, for
// [ReuseBuffers]. The queue holds one reference, and so does each poll that returned
// some of the records.
type loan struct {
	chunk   *pipeline.Chunk
	holders atomic.Int32
}

func newLoan(chunk *pipeline.Chunk) *loan {
	l := &loan{chunk: chunk}
	return l.retain()
}

func (l *loan) retain() *loan {
	l.holders.Add(1)
	return l
}

func (l *loan) release() {
	if l.holders.Add(-1) == 0 {
		l.chunk.Recycle()
	}
}

// loans holds the references of each poll that has not been released. The key is a weak
// pointer to the poll's first Fetch, so a poll that is never released is still garbage
// collected.
type loans map[weak.Pointer[kgo.Fetch]][]*loan

func (ls *loans) lend(fetches kgo.Fetches, lent []*loan) {
	if *ls == nil {
		*ls = make(loans)
	}
	(*ls)[weak.Make(&fetches[0])] = lent
}

func (ls *loans) forgetDropped() {
	maps.DeleteFunc(*ls, func(poll weak.Pointer[kgo.Fetch], _ []*loan) bool { return poll.Value() == nil })
}

// Release says that the caller has finished with all that one poll returned: the
// records, their keys, values and header slices. With [ReuseBuffers] their
// memory then goes to later records. Without it, or a second time, Release does
// nothing.
func (c *Client) Release(fetches kgo.Fetches) {
	if !c.cfg.reuse || len(fetches) == 0 {
		return
	}
	poll := weak.Make(&fetches[0])
	c.mu.Lock()
	lent := c.loans[poll]
	delete(c.loans, poll)
	c.unlock()
	for _, l := range lent {
		l.release()
	}
}
