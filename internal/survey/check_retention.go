package survey

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ktier/ktier/internal/tier/locate"
	"github.com/ktier/ktier/remotereader"
)

const (
	describeTimeout = 5 * time.Second

	retentionUnknown, retentionSafe, retentionOvertakes = "unknown", "safe", "overtakes"
)

type topicConfig map[string]string

// describeTopics returns each topic's configuration, if it can be read. It returns none
// for a sidecar's layout, since Kafka's retention does not apply to that bucket.
func (f *preflight) describeTopics(ctx context.Context) map[string]topicConfig {
	if _, sidecar := f.reader.(remotereader.Sidecar); sidecar {
		return nil
	}
	var topics []string
	for _, s := range f.checks {
		topics = append(topics, s.Topic)
	}
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	configs := make(map[string]topicConfig)
	for topic, config := range f.tier.TopicConfigs(ctx, slices.Compact(topics)) {
		configs[topic] = config
	}
	return configs
}

// retentionOutcome says whether retention would delete a segment before it has been
// read. after is the size of the log that follows the runs, and seconds gives the time
// that it takes to read so many of the partition's bytes.
func (c topicConfig) retentionOutcome(runs []segmentRun, after float64, now time.Time, seconds func(bytes float64) float64) string {
	millis, errMillis := strconv.ParseFloat(c["retention.ms"], 64)
	limit, errLimit := strconv.ParseFloat(c["retention.bytes"], 64)
	switch policy, ok := c["cleanup.policy"]; {
	case ok && !strings.Contains(policy, "delete"):
		return retentionSafe
	case errMillis != nil || errLimit != nil || len(runs) == 0,
		slices.ContainsFunc(runs, func(m segmentRun) bool { return m.segment.MaxTimestamp == locate.UnknownTime }):
		return retentionUnknown
	}
	age := func(m segmentRun) float64 { return float64(now.UnixMilli()-m.segment.MaxTimestamp) / 1000 }
	for _, m := range runs {
		after += m.bytes()
	}
	// Producers are taken to go on at their mean rate since the first segment.
	inflow, read := (after-runs[0].bytes())/max(age(runs[0]), 1), 0.0
	for _, m := range runs {
		read, after = read+m.bytes(), after-m.bytes()
		// Kafka deletes a segment once the log would be large enough without it.
		wait := seconds(read)
		if millis >= 0 && m.segment.MaxTimestamp >= 0 && age(m)+wait > millis/1000 || limit >= 0 && after+inflow*wait >= limit {
			return retentionOvertakes
		}
	}
	return retentionSafe
}
