package locate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/ktier/ktier/internal/leader"
	"github.com/ktier/ktier/remotereader"
)

// A Partition locates the offsets of one partition, choosing the locator for
// each. It is safe for concurrent use.
type Partition struct {
	finder *Finder
	key    leader.Key
	view   atomic.Pointer[leader.View]

	refreshing  *semaphore.Weighted // guards bucketStart and stores to view
	bucketStart *int64              // a sidecar's first offset, once listed

	locating     *semaphore.Weighted // guards the fields below
	subscription *subscription
	known        *sorted // from the metadata topic, or from a survey
	listing      *listing
	lastUntil    int64
	declinedIn   int32     // the leader epoch in which KIP-1248 proved useless
	misledAt     time.Time // when a location last named what the bucket does not hold
}

// Close frees what was kept for the partition. No call may be in progress.
func (p *Partition) Close() {
	if p.subscription != nil {
		p.subscription.close()
	}
}

// View returns the latest view, or nil before the first Refresh.
func (p *Partition) View() *leader.View { return p.view.Load() }

// Refresh takes a new view, and returns it with the one that it replaces. The
// partition stays bound to the topic ID of its first view.
func (p *Partition) Refresh(ctx context.Context) (v, old *leader.View, err error) {
	if err := p.refreshing.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer p.refreshing.Release(1)
	switch old = p.View(); {
	case p.finder.Cluster != nil:
		v, err = p.viewFromLeader(ctx, old)
	case old != nil:
		v = old
	default:
		v, err = p.viewFromBucket(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	p.view.Store(v)
	return v, old, nil
}

// ErrRecreated means that the topic's name now belongs to another topic.
var ErrRecreated = fmt.Errorf("the topic was deleted and created again: %w", kerr.UnknownTopicID)

func (p *Partition) viewFromLeader(ctx context.Context, old *leader.View) (*leader.View, error) {
	v, err := p.finder.Cluster.View(ctx, p.key, old)
	if err != nil {
		return nil, err
	}
	if old != nil && old.Partition != v.Partition {
		return nil, ErrRecreated
	}
	if p.finder.sidecar {
		if p.bucketStart == nil {
			start, found, err := p.finder.firstStart(ctx, v.Partition, 0)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrBucket, err)
			}
			if !found {
				start = v.LogStart
			}
			p.bucketStart = &start
		}
		v.LogStart = min(v.LogStart, *p.bucketStart)
	}
	return v, nil
}

// Doubt forgets what led to a read that failed with err.
func (p *Partition) Doubt(ctx context.Context, err error) {
	if p.finder.Cluster == nil || p.locating.Acquire(ctx, 1) != nil {
		return
	}
	defer p.locating.Release(1)
	p.known, p.listing = nil, nil
	if errors.Is(err, remotereader.ErrMissing) {
		p.misledAt = time.Now()
	}
}

// Locate returns where offset is, under the latest view. It returns
// ErrNotTiered if the broker's disk is the place to read it.
func (p *Partition) Locate(ctx context.Context, offset int64) (Location, error) {
	v := p.View()
	end := v.End(p.finder.Committed)
	if offset >= end {
		return Location{}, ErrNotTiered
	}
	if err := p.locating.Acquire(ctx, 1); err != nil {
		return Location{}, err
	}
	defer p.locating.Release(1)

	loc, origin, err := p.ask(ctx, v, offset)
	switch {
	case err == nil:
		loc.Until, loc.Origin = min(loc.Until, end), origin
		p.lastUntil = loc.Until
		return loc, nil
	case ctx.Err() != nil:
		return Location{}, ctx.Err()
	case errors.Is(err, errUncovered) && offset >= v.LocalStart:
		return Location{}, ErrNotTiered
	case errors.Is(err, ErrUnlocated):
		return Location{}, err
	case origin.Why == "":
		return Location{}, fmt.Errorf("%w by the %s locator: %w", ErrUnlocated, origin.Locator, err)
	}
	return Location{}, fmt.Errorf("%w by the %s locator (%s): %w", ErrUnlocated, origin.Locator, origin.Why, err)
}

// ask goes to the one locator that applies, or else down the automatic ones.
func (p *Partition) ask(ctx context.Context, v *leader.View, offset int64) (loc Location, origin Origin, err error) {
	switch f := p.finder; {
	case f.Cluster == nil:
		loc, err = p.fromSurvey(v, offset)
		return loc, Origin{Locator: ByBucket}, err
	case f.User != nil:
		loc, err = p.fromUser(ctx, v, offset)
		return loc, Origin{Locator: ByUser}, err
	case f.sidecar:
		loc, err = p.fromSidecar(ctx, v, offset)
		return loc, Origin{Locator: ByListing, Why: "the broker knows nothing of this layout"}, err
	}
	return p.askInTurn(ctx, v, offset)
}

// askInTurn goes down the automatic locators until one answers, if only to say
// that no segment covers the offset.
func (p *Partition) askInTurn(ctx context.Context, v *leader.View, offset int64) (loc Location, origin Origin, err error) {
	order, passed := []string{ByBroker, ByMetadata, ByListing}, []string(nil)
	switch {
	case p.finder.NoKIP1248:
		order = order[1:]
	case !v.OffersLocations:
		order, passed = order[1:], []string{"the leader does not speak KIP-1248"}
	case v.LeaderEpoch == p.declinedIn: // each question would make it read remotely
		order, passed = order[1:], []string{errDeclined.Error()}
	case time.Since(p.misledAt) < askAgainAfter:
		order, passed = append(order[1:], ByBroker), []string{"the leader named a segment that is not in the bucket"}
	}
	if p.finder.lister == nil {
		order = slices.DeleteFunc(order, func(locator string) bool { return locator == ByListing })
	}
	for _, locator := range order {
		switch origin = (Origin{Locator: locator, Why: strings.Join(passed, "; ")}); locator {
		case ByBroker:
			if loc, err = p.fromBroker(ctx, v, offset); errors.Is(err, errDeclined) {
				p.declinedIn = v.LeaderEpoch
			}
		case ByMetadata:
			loc, err = p.fromMetadata(ctx, v, offset)
		case ByListing:
			loc, err = p.fromListing(ctx, v, offset)
		}
		if err == nil || errors.Is(err, errUncovered) || ctx.Err() != nil {
			return loc, origin, err
		}
		passed = append(passed, err.Error())
	}
	if errors.Is(err, errForbidden) || errors.Is(err, errAbsent) || errors.Is(err, errCut) {
		err = fmt.Errorf("%w: %w, and the layout cannot list", errUncovered, err)
	}
	return loc, origin, err
}

// fromUser fills in what the user's locator left out.
func (p *Partition) fromUser(ctx context.Context, v *leader.View, offset int64) (Location, error) {
	loc, err := choose(fromSlice(p.finder.User.Segments(ctx, v.Partition, offset)), v, offset)
	if loc.Segment.Partition.Topic == "" {
		loc.Segment.Partition = v.Partition
	}
	if loc.Segment.MaxTimestamp == 0 {
		loc.Segment.MaxTimestamp = UnknownTime
	}
	return loc, err
}

func (p *Partition) fromListing(ctx context.Context, v *leader.View, offset int64) (Location, error) {
	if err := p.finder.listings.Acquire(ctx, 1); err != nil {
		return Location{}, err
	}
	defer p.finder.listings.Release(1)
	if p.listing == nil {
		p.listing = &listing{lister: p.finder.lister, partition: v.Partition}
	}
	l := p.listing
	if l.inARow++; offset != p.lastUntil {
		l.inARow = 0
	}
	lookBack := lookBackRemote
	if offset >= v.LocalStart {
		lookBack = lookBackLocal
	}
	if l.page != nil {
		if loc, err := choose(l.covering(ctx, offset, lookBackLocal), v, offset); !errors.Is(err, errUncovered) {
			return loc, err
		}
		l.forget() // more may have been uploaded since
	}
	return choose(l.covering(ctx, offset, lookBack), v, offset)
}

// fromSidecar lists, and measures a hole that the broker cannot fill.
func (p *Partition) fromSidecar(ctx context.Context, v *leader.View, offset int64) (Location, error) {
	loc, err := p.fromListing(ctx, v, offset)
	if !errors.Is(err, errUncovered) || offset >= v.BrokerStart {
		return loc, err
	}
	next, found, err := p.finder.firstStart(ctx, v.Partition, offset+1)
	if err != nil {
		return loc, err
	}
	if !found || next > v.BrokerStart {
		next = v.BrokerStart
	}
	return loc, &HoleError{From: offset, Until: next}
}
