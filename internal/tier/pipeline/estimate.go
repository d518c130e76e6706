package pipeline

import (
	"sync/atomic"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/wire"
	"github.com/ktier/ktier/internal/wire/logformat"
	"github.com/ktier/ktier/recordbatch"
)

const (
	// RecordOverhead is the memory of a record apart from its key, value and headers.
	RecordOverhead = int64(unsafe.Sizeof(kgo.Record{}) + unsafe.Sizeof((*kgo.Record)(nil)))

	headerOverhead = int64(unsafe.Sizeof(kgo.RecordHeader{}))

	// firstRatio is the guess at a compression ratio before any batch is inflated.
	firstRatio = 4
)

// A footprint is what batches take in a slab once they are decoded.
type footprint struct {
	records  int64 // a count
	inflated int64 // bytes
	other    int64 // bytes, mostly of headers
}

func (f footprint) size() int64 { return f.records*RecordOverhead + f.inflated + f.other }

func (f footprint) plus(g footprint) footprint {
	return footprint{f.records + g.records, f.inflated + g.inflated, f.other + g.other}
}

// reserve sizes a slab for f, and lets it grow by slack bytes more.
func (f footprint) reserve(slab *logformat.Slab, slack int64) {
	slab.Reserve(int(f.records), int(f.inflated))
	slab.Limit = max(slab.Size()+f.other+slack, 1)
}

// corrected returns the footprint to try after a batch did not fit. f is what the
// batch last reported, if anything. Each result is larger, so that it fits in the end.
func (f footprint) corrected(full *logformat.SlabFullError) footprint {
	g := footprint{int64(full.Records), int64(full.DecompressedBytes), int64(full.Headers) * headerOverhead}
	if g.size() <= f.size() {
		g.other += 2*f.size() - g.size()
	}
	return g
}

// An estimator guesses the footprints of a partition's batches from those before
// them. It is safe for concurrent use.
type estimator struct {
	ratio   atomic.Int64 // sixteenths of a byte that a compressed byte has lately become
	largest atomic.Int64 // the most that one batch has inflated to
	headers atomic.Int64 // sixteenths of a header that a record has lately had
}

// guess takes a header that has not been verified, so it holds the count to what
// the bytes could hold.
func (e *estimator) guess(h recordbatch.Header) (f footprint) {
	stored := int64(h.Size)
	if h.Compressed() {
		f.inflated = firstRatio * stored
		if ratio := e.ratio.Load(); ratio > 0 {
			// Cap the guess, since an incompressible batch may follow a very compressible one.
			largest := e.largest.Load()
			f.inflated = min(stored*ratio/16, max(f.inflated, largest+largest/8))
		}
		f.inflated = min(f.inflated, wire.MaxDecompressedSize)
	}
	f.records = min(max(int64(h.Count), 0), max(stored, f.inflated))
	f.other = f.records * e.headers.Load() / 16 * headerOverhead
	return f
}

// A sample sums up the batches of one slab.
type sample struct {
	stored, inflated, largest int64 // of those that are compressed
	records, headers, payload int64
}

// addRecords is best called for each batch, while its records are still in the cache.
func (s *sample) addRecords(records []*kgo.Record) {
	payload, headers := measure(records)
	s.records, s.headers, s.payload = s.records+int64(len(records)), s.headers+int64(headers), s.payload+payload
}

func (s *sample) add(h recordbatch.Header, inflated int64) {
	if inflated > 0 {
		s.stored, s.inflated, s.largest = s.stored+int64(h.Size), s.inflated+inflated, max(s.largest, inflated)
	}
}

// learn takes in what one slab came to.
func (e *estimator) learn(s sample) {
	if s.stored > 0 {
		updateEstimate(&e.ratio, 16*s.inflated/s.stored+1)
		e.largest.Store(max(e.largest.Load(), s.largest))
	}
	if s.records > 0 {
		updateEstimate(&e.headers, 16*s.headers/s.records)
	}
}

// updateEstimate moves guess towards seen. It rises at once and falls slowly, because a
// guess that is too low makes a batch be decoded twice.
func updateEstimate(guess *atomic.Int64, seen int64) {
	guess.Store(max(seen+seen/8, (3*guess.Load()+seen)/4))
}
