//go:build !unix

package cli

import (
	"os"
	"time"
)

// roomIn cannot ask this system for a pipe's room, so it keeps each write small.
func roomIn(*os.File, time.Duration) int { return 4096 }
