package consumer

import (
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/internal/tier/leader"
)

// log writes to the user's kgo.Logger, if there is one.
func (s *setup) log(level kgo.LogLevel, msg string, key leader.Key, detail string) {
	if logger := s.opts.Logger; logger != nil && logger.Level() >= level {
		logger.Log(level, "ktier: "+msg, "partition", key.String(), "detail", detail)
	}
}

// warn is log for what must not go unseen: a fallback or a loss. With no
// kgo.Logger it writes to the default logger of log/slog.
func (s *setup) warn(msg string, key leader.Key, detail string) {
	if s.opts.Logger == nil {
		slog.Warn("ktier: "+msg, "partition", key.String(), "detail", detail)
	}
	s.log(kgo.LogLevelWarn, msg, key, detail)
}

// An observer passes the tier's log lines and fallback events to the user.
type observer struct {
	*setup
	announce func(Switch) // nil if the tier cannot fall back
}

func (o observer) Log(level kgo.LogLevel, msg string, key leader.Key, detail string) {
	o.log(level, msg, key, detail)
}

func (o observer) Warn(msg string, key leader.Key, detail string) { o.warn(msg, key, detail) }

func (o observer) SearchFellBack(e *StorageError) {
	o.announce(Switch{Topic: e.Topic, Partition: e.Partition, Offset: e.Offset, To: FromFallback, Reason: e.Reason, Failure: e})
}
