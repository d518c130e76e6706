package remotereader

import (
	"slices"
	"sync"
	"time"
)

const (
	// A request is late after 1.5 times the median time to first byte, but no
	// sooner than minLateness, which scheduling alone can cause. Before any
	// request has been answered, it is late after coldLateness.
	minLateness  = 40 * time.Millisecond
	coldLateness = time.Second

	// A body is slow if it arrives at less than 1/slowBodyRatio of the median rate.
	// maxQuota bounds the bytes that a race against a slow body can download twice.
	slowBodyRatio = 8
	maxQuota      = 512 << 10

	// Smaller bodies arrive in one burst and say nothing about the rate.
	minRateSample = 256 << 10

	// Races are limited by a debt: each race adds raceCost to it, and each attempt at a
	// read subtracts one. Only a very late request may take the debt past the soft limit,
	// so that a store with a broad spread of latencies cannot use up the races that
	// matter.
	raceCost      = 25
	softDebtLimit = 8 * raceCost
	hardDebtLimit = 12 * raceCost
)

// pace tracks how fast a bucket usually answers, and how many more races are allowed.
type pace struct {
	mu        sync.Mutex // guards every field
	firstByte recent     // in nanoseconds
	rate      recent     // in bytes a second
	debt      int
}

// expect returns how long a request may take to its first byte, and how many
// bytes a body must deliver in each such period.
func (p *pace) expect() (period time.Duration, quota int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	period = coldLateness
	if p.firstByte.count > 0 {
		period = max(minLateness, time.Duration(1.5*p.firstByte.median))
	}
	return period, int64(max(1, min(maxQuota, p.rate.median*period.Seconds()/slowBodyRatio)))
}

func (p *pace) sawFirstByte(after time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.firstByte.add(float64(after))
}

func (p *pace) sawBody(size int64, took time.Duration) {
	if size < minRateSample {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rate.add(float64(size) / max(took, time.Microsecond).Seconds())
}

// sawAttempt reduces the debt by one, so that raceCost attempts allow one race.
func (p *pace) sawAttempt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.debt = max(0, p.debt-1)
}

// affordRace reports whether a race may start, and if so adds its cost to the debt.
func (p *pace) affordRace(veryLate bool) bool {
	limit := softDebtLimit
	if veryLate {
		limit = hardDebtLimit
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.debt+raceCost > limit {
		return false
	}
	p.debt += raceCost
	return true
}

// sawNeedlessRace charges a second time for a race that the first request won.
func (p *pace) sawNeedlessRace() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.debt = max(p.debt, min(softDebtLimit, p.debt+raceCost))
}

// recent keeps the median of the latest samples.
type recent struct {
	samples [31]float64
	count   int
	median  float64
}

func (r *recent) add(sample float64) {
	r.samples[r.count%len(r.samples)] = sample
	r.count++
	scratch := r.samples
	sorted := scratch[:min(r.count, len(scratch))]
	slices.Sort(sorted)
	r.median = sorted[(len(sorted)-1)/2]
}
