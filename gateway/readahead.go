package gateway

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/pipeline"
)

const (
	// A read-ahead that no fetch has come back for is closed after readAheadGrace if another
	// is waiting for memory, and after readAheadLife in any case.
	readAheadGrace = 500 * time.Millisecond
	readAheadLife  = 10 * time.Second
)

// A readKey is how a fetch finds the read-ahead that an earlier one left. It names no client,
// since one can reconnect or jump to another offset at any time.
type readKey struct {
	partition *partition
	committed bool
	next      int64
}

// A readAhead is a cursor that is kept between fetches. One fetch at a time has it.
type readAhead struct {
	readKey
	view   *leader.View // that the batches in hand were read under
	cursor *tier.Cursor

	chunk   *pipeline.Chunk
	batches []pipeline.RawBatch // of chunk, not yet sent

	ended    bool // the cursor has no more, so the next fetch must choose a route again
	failed   bool // storage has failed since it last gave a batch
	parkedAt time.Time
}

// readAheads are those that no fetch has at the moment.
type readAheads struct {
	g *Gateway

	mu     sync.Mutex // guards parked
	parked map[readKey][]*readAhead
}

func newReadAheads(g *Gateway) *readAheads {
	return &readAheads{g: g, parked: make(map[readKey][]*readAhead)}
}

// take returns a read-ahead at a position, which the caller must park.
func (rs *readAheads) take(key readKey, v *leader.View) *readAhead {
	rs.mu.Lock()
	var r *readAhead
	if found := rs.parked[key]; len(found) > 0 {
		if r, rs.parked[key] = found[0], found[1:]; len(found) == 1 {
			delete(rs.parked, key)
		}
	}
	rs.mu.Unlock()
	if r != nil && (r.view == v || v.Extends(r.view)) {
		r.view = v
		return r
	}
	if r != nil {
		r.close()
	}
	p := key.partition
	p.retain()
	return &readAhead{readKey: key, view: v, cursor: rs.g.tier.Open(p.log, tier.Request{
		From: kgo.EpochOffset{Epoch: -1, Offset: key.next}, Until: leader.Unbounded, Committed: key.committed, Raw: true,
	})}
}

// park keeps a read-ahead for the fetch that will follow.
func (rs *readAheads) park(r *readAhead) {
	if r.ended {
		r.close()
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r.parkedAt = time.Now()
	rs.parked[r.readKey] = append(rs.parked[r.readKey], r)
}

func (rs *readAheads) closeIdle(now time.Time) {
	life := readAheadLife
	if rs.g.tier.Contended() {
		life = readAheadGrace
	}
	rs.closeIf(func(r *readAhead) bool { return now.Sub(r.parkedAt) >= life })
}

func (rs *readAheads) closeIf(due func(*readAhead) bool) {
	var closing []*readAhead
	rs.mu.Lock()
	for key, found := range rs.parked {
		for len(found) > 0 && due(found[0]) { // the first has waited longest
			closing, found = append(closing, found[0]), found[1:]
		}
		if rs.parked[key] = found; len(found) == 0 {
			delete(rs.parked, key)
		}
	}
	rs.mu.Unlock()
	for _, r := range closing {
		r.close()
	}
}

func (r *readAhead) close() {
	r.dropChunk()
	r.cursor.Close()
	r.partition.release()
}

func (r *readAhead) dropChunk() {
	if r.chunk != nil {
		r.chunk.Discard()
	}
	r.chunk, r.batches = nil, nil
}

// fill waits until there are batches in hand, the cursor has ended or failed, or ctx ends.
// If ctx has ended already, it takes only what is ready.
func (r *readAhead) fill(ctx context.Context) {
	p := r.partition
	for len(r.batches) == 0 && !r.ended {
		r.dropChunk()
		switch step, err := r.cursor.Next(ctx); {
		case step.Chunk != nil:
			r.chunk, r.batches, r.failed = step.Chunk, step.Chunk.Raw, false
		case step.Handoff != nil:
			// Only a batch moves a client on, so the hand-off holds from where the client is.
			r.ended, r.failed = true, false
			p.handOff(step.Handoff, r.next)
		case step.Undecided != nil:
			r.ended, r.failed = true, false
			p.noteUndecided(r.next)
		case err == io.EOF || errors.Is(err, tier.ErrLeftLog): //nolint:errorlint // a failure may wrap io.EOF
			r.ended, r.failed = true, true
			p.doubt()
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			return
		default:
			r.failed = true
			p.g.counters.storageErrors.Add(1)
			p.g.log.Warn("cannot serve a fetch", r.view.Key(), err.Error())
			return
		}
	}
}

// sentOne moves past the first batch in hand.
func (r *readAhead) sentOne() { r.next, r.batches = r.batches[0].LastOffset+1, r.batches[1:] }
