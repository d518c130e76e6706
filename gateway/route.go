package gateway

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/internal/tier/locate"
)

// A route is where one partition of a Fetch is served from.
type route int

const (
	// toBroker passes it on as it is.
	toBroker route = iota
	// toStorage asks the broker only for permission and watermarks.
	toStorage
	// toFallback passes it on, within the fallback rate, although it may be tiered.
	toFallback
	// toNowhere gives the client no records this time. The broker is still probed, so that the
	// client hears of any error.
	toNowhere
)

// route chooses where to serve a position from, and returns the view that it went by. A view
// stays in use while checks fail, since each probe confirms its leader epoch.
func (p *partition) route(at kgo.EpochOffset, leaderEpoch int32, committed bool) (route, *leader.View) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v := p.view()
	switch {
	case p.failure != nil && p.g.cfg.NoBroker:
		return toBroker, nil // which names the error
	case errors.Is(p.failure, locate.ErrRecreated) || p.failure == nil && (v == nil || p.expired(v)):
		return toNowhere, nil
	case v != nil && p.untiered(v, at.Offset):
		return toBroker, v
	case v == nil || p.outdated(v, leaderEpoch):
		if p.failure != nil && p.g.cfg.Fallback.Allowed() {
			return toFallback, v // it may be tiered
		}
		return toNowhere, nil
	case v.Live() && leaderEpoch >= 0 && leaderEpoch < v.LeaderEpoch:
		return toBroker, v // which tells the client of the election
	case !v.Holds(at) || at.Offset >= min(v.End(committed), p.untieredFrom) || committed && p.hasUndecided && at.Offset >= p.undecidedAt:
		return toBroker, v
	}
	if i := slices.IndexFunc(p.fallbacks, func(s *fallbackSpan) bool { return s.holds(at.Offset) }); i >= 0 {
		p.fallbacks[i].use(at.Offset)
		return toFallback, v
	}
	return toStorage, v
}

// handOff takes in a cursor's last step at an offset.
func (p *partition) handOff(h *tier.Handoff, offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.Failure == nil {
		p.untieredFrom = min(p.untieredFrom, offset)
	} else {
		p.fallBack(h, offset)
	}
}

// probeOffset returns the log's end, as lately as it is known. A probe below it costs the
// broker a read.
func (p *partition) probeOffset(v *leader.View) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(v.HighWatermark, p.seenEnd)
}

func (p *partition) sawHighWatermark(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seenEnd = max(p.seenEnd, offset)
}
