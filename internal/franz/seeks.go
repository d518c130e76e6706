package franz

import (
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A SeekCounter is the logger of a consumer's embedded client. When SetOffsets moves a
// partition, kgo gives no sign of it except a log line. Counting those lines lets a poll
// detect a seek without comparing every position. They are not passed to the user's
// logger, since the consumer itself calls SetOffsets in each poll.
type SeekCounter struct {
	User  kgo.Logger // may be nil
	count atomic.Int64
}

// Count returns how many such lines have been logged.
func (l *SeekCounter) Count() int64 { return l.count.Load() }

// Level is at least Info, the level at which kgo logs the line.
func (l *SeekCounter) Level() kgo.LogLevel {
	if l.User == nil {
		return kgo.LogLevelInfo
	}
	return max(l.User.Level(), kgo.LogLevelInfo)
}

// Log counts the line, or passes it on.
func (l *SeekCounter) Log(level kgo.LogLevel, msg string, keyvals ...any) {
	switch {
	case msg == "assigning partitions" && slices.Contains(keyvals[:min(2, len(keyvals))], "from manual SetOffsets"):
		l.count.Add(1)
	case l.User != nil && l.User.Level() >= level:
		l.User.Log(level, msg, keyvals...)
	}
}
