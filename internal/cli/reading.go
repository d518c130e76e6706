package cli

import (
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/ktier/ktier/fallback"
)

// registerReading adds the flags that say how the tier is read.
func registerReading(cmd *cobra.Command, policy *fallback.Policy, memory, storageRate *int64) {
	f := cmd.Flags()
	f.Var(parsed(policy, "policy", "auto", parseFallback), "fallback", "when storage fails, read through the brokers: auto, off, or at a rate such as 20MiB/s")
	f.Var(parsed(memory, "size", "256MiB", parseMemory), "memory", "the budget for data on its way; 256m and 256MB are 256,000,000 bytes")
	f.Var(parsed(storageRate, "rate", "", parseRate), "storage-rate", "read no faster than this from storage, as in 200MiB/s")
	suggest(cmd, "fallback", "auto", "off")
}

// limitMemory sets Go's soft memory limit a little above the budget, unless the user has set one.
func limitMemory(budget int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(budget + max(budget/4, 72<<20))
	}
}
