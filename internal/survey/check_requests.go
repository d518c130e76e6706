package survey

import (
	"math"
	"slices"

	"github.com/ktier/ktier/internal/tier"
	"github.com/ktier/ktier/internal/tier/locate"
)

// A run's requests are the sum of three parts. Those that locate the segments are counted
// as Check walks them. Those of the sample are counted as it reads. Those of the segments
// that the sample did not get to are worked out from their sizes.

// estimateRequests takes the tier's counts as they were between the walks and the sample.
// It leaves out retries and races.
func (f *preflight) estimateRequests(walked tier.Stats) int64 {
	sampled := f.tier.Stats()
	requests := float64(firstTries(sampled)) + f.requestsAfter(sampled.Requested-walked.Requested)
	if walked.Described > 0 && slices.ContainsFunc(f.checks, func(s *partitionCheck) bool { return s.Estimated }) {
		// The run also describes the listed segments that the walks strode over.
		requests += max(f.listedSegments()-float64(sampled.Described), 0) * float64(firstTries(walked)) / float64(walked.Described)
	}
	return int64(math.Round(requests))
}

func firstTries(s tier.Stats) int64 { return s.Requests - s.Retries - s.Races }

func (f *preflight) listedSegments() (n float64) {
	for _, s := range f.checks {
		if s.Locator == locate.ByListing {
			n += float64(s.passedOver)
			for _, m := range s.runs {
				n += max(m.share(), 1)
			}
		}
	}
	return n
}

// requestsAfter estimates the requests for the log that is left once the sample has asked for so many bytes.
func (f *preflight) requestsAfter(sampleBytes int64) (requests float64) {
	// What was asked for and not delivered was read ahead, by the partitions that were cut short.
	ahead, cut := float64(sampleBytes), 0.0
	for _, s := range f.checks {
		if ahead -= s.sampledBytes; s.sampleCut {
			cut++
		}
	}
	for _, s := range f.checks {
		asked := s.sampledBytes
		if s.sampleCut {
			asked += max(ahead, 0) / cut
		}
		chunk := max(s.chunkSize, 1)
		piece := float64(max(f.tier.PieceSize()/chunk, 1) * chunk)
		for _, m := range s.runs {
			bytes, segments := m.bytes(), max(m.share(), 1)
			if left := bytes - max(asked, 0); left > 0 {
				requests += left / bytes * segments * (float64(s.openRequests) + math.Ceil(bytes/segments/piece))
			}
			asked -= bytes
		}
	}
	return requests
}
