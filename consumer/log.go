package consumer

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// quietLogger drops the line that kgo writes each time progress is reported to it.
type quietLogger struct{ kgo.Logger }

func (l quietLogger) Log(level kgo.LogLevel, msg string, keyvals ...any) {
	if msg != "assigning partitions" || !slices.Contains(keyvals[:min(2, len(keyvals))], "from manual SetOffsets") {
		l.Logger.Log(level, msg, keyvals...)
	}
}

// log writes to the user's kgo.Logger, if there is one.
func (c *Client) log(level kgo.LogLevel, msg string, about fmt.Stringer, detail string) {
	if c.logger != nil && c.logger.Level() >= level {
		c.logger.Log(level, "ktier: "+msg, "partition", about.String(), "detail", detail)
	}
}
