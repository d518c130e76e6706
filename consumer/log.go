package consumer

import (
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"
)

// warn is log for what must not go unseen: a fallback or a loss. With no
// kgo.Logger it writes to the default logger of log/slog.
func (c *Client) warn(msg string, about fmt.Stringer, detail string) {
	if c.logger == nil {
		slog.Warn("ktier: "+msg, "partition", about.String(), "detail", detail)
	}
	c.log(kgo.LogLevelWarn, msg, about, detail)
}

// log writes to the user's kgo.Logger, if there is one.
func (c *Client) log(level kgo.LogLevel, msg string, about fmt.Stringer, detail string) {
	if c.logger != nil && c.logger.Level() >= level {
		c.logger.Log(level, "ktier: "+msg, "partition", about.String(), "detail", detail)
	}
}
